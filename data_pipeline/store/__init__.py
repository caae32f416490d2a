"""Files in the output folder: written whole or not at all, named by fingerprint, checked when read."""
