"""Raw corpora to perplexity-filtered Megatron datasets.

Imports point down these layers only:

    entry    cli, definitions, orchestration
    stages   stages
    domain   reports, retro, multimodal, training, curation, readers, tokenization, scoring, selection, formats
    base     config, store, execution, errors, progress
"""
