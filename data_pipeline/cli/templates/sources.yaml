sources:                              # each gives one dataset, and one partition in Dagster
  web:
    path: raw/web                     # a file, folder or glob
    # limit: 1000                     # a trial run; its scores are reused by the full one
  # code:
  #   path: raw/code/**/*.parquet
  #   text_field: content
  #   weight: 0.2                     # share of the blend's tokens; default: by token count
  #   sampling: {quantiles: [0.02, 0.98]}
