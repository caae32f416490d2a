"""The settings of `pipeline.yaml`: their definitions, and how the file is read."""
