"""`curated_corpus`: stores each shard's signals, and from them gives every record a verdict."""
