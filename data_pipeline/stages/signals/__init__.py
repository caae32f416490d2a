"""The steps of `signals`: the user's functions, further models, and formulas."""
