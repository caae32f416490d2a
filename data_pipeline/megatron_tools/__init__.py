"""Megatron-LM's preprocessing tools, on the pipeline's readers, encoders and writers."""
