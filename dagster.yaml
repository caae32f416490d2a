telemetry:
  enabled: false
nux:
  enabled: false

concurrency:
  runs:
    max_concurrent_runs: 4
  pools:                # scoring uses every GPU or core, so one source is scored at a time
    default_limit: 1
    granularity: op
