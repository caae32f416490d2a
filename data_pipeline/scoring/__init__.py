"""Perplexity scoring: windows of tokens in, summed losses out. Needs only torch, transformers and NumPy."""
