"""Runs models over text: perplexity and classifiers. Needs only torch, transformers and NumPy."""
