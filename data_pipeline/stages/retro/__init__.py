"""Retro's three stages: `chunks` for each source, then `index` and `neighbors` for the blend.

<source>/work/vectors/<embedding>/    blocks of documents' vectors, found by the hash of a document's tokens
<source>/work/chunks/                 for a dataset, where each document's vectors are
_retro/index.json, current.json       the published index and neighbours
_retro/indexes/<fingerprint>/
_retro/neighbors/<fingerprint>/
"""
