"""The `data-pipeline` command."""
