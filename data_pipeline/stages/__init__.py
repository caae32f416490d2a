"""The pipeline's steps: what is stale, what to compute, and what to publish. `steps.py` lists them all."""
