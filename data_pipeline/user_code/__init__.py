"""Runs functions from the user's own Python files: finds their code, loads it in a worker, and calls it on records."""
