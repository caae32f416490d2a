# What `dagster dev` loads. The definitions read $DATA_PIPELINE_CONFIG, else ./pipeline.yaml.
load_from:
  - python_module: data_pipeline.definitions
