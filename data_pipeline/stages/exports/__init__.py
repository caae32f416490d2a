"""Copies of a published dataset in other formats."""
