"""The stages of a source with `kind: multimodal`. `chain.py` has them in order."""
