"""The steps of `signal_columns`: a column for each entry of `signals` in the settings."""
