"""The steps of `curated_corpus`, which rule documents out before they are scored."""
