# Relative paths are relative to this file. Any setting can be overridden for one run:
#   data-pipeline run sampling.seed=7

output: out                           # a folder, or a URL such as s3://bucket/corpus

tokenizer:                            # the one that you will train with
  name: openai-community/gpt2         # a Hugging Face name, a folder, or a tokenizer file

scoring:                              # `scoring: null` turns it off
  model: HuggingFaceTB/SmolLM2-135M   # any causal language model
  window: 1024                        # capped by the model's context
  adaptive: false                     # true: stop reading a long document once its fate is clear

sampling:                             # changing these scores nothing twice
  length: {min: null, max: null}      # training tokens, inclusive
  perplexity: {min: 1.1, max: null}
  quantiles: [0.0, 0.8]               # for each source: drop the 20% of highest perplexity
  gaussian: null                      # {width: 1.0} keeps documents at random, favouring the median
  token_budget: null                  # for each source: 10B, 500M, 1_000_000
  seed: 0

blend:
  token_budget: null                  # the tokens that training draws; null: as many as the sources hold
  max_epochs: null                    # the most passes over any one source

# curation:                           # each step that is named runs before scoring
#   near_duplicates: {threshold: 0.8}
#   gopher_quality: true
#   personal_data: true

# signals:                            # further columns, for rules such as sampling.columns.edu.min
#   edu: {classifier: HuggingFaceFW/fineweb-edu-classifier}
#   mine: {function: rules.py:link_share}

# exports:                            # copies of each dataset in other formats
#   npy: {shard_tokens: 250M}
#   documents: {format: jsonl}

execution:
  engine: local                       # or ray: joins $RAY_ADDRESS, else starts Ray here
  workers: null                       # CPU cores; null: all
  device: auto                        # auto, cpu, cuda or cuda:N

# schedule: "0 3 * * *"               # cron, in UTC; while the UI runs, dropped files start a run anyway

sources:                              # `data-pipeline init --demo` gathers these two from Python itself
  docs:
    path: raw/docs                    # a file, folder or glob
  code:
    path: raw/code
    weight: 0.3                       # share of the blend's tokens; default: by token count
    sampling: {length: {min: 32}, quantiles: [0.05, 0.95]}
