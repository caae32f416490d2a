"""Raw corpora to perplexity-filtered Megatron datasets."""
