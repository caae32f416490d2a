"""One plain function for each asset: what is stale, what to compute, what to publish."""
