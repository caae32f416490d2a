"""Images and audio with text: read into Energon shards, then encoded, packed and batched for a model."""
