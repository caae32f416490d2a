"""The stages as Dagster assets, with their checks, sensor and schedule."""
