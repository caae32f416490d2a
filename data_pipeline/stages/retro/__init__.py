"""Retro's three steps: `chunks` for each source, then `index` and `neighbors` for the blend.

_work/vectors/<embedding>/            blocks of documents' vectors, found by the hash of a document's tokens
<source>/chunks.json                  the blocks that hold the published dataset's vectors
_retro/index.json, current.json       the published index and neighbours
_retro/indexes/<fingerprint>/
_retro/neighbors/<fingerprint>/
"""
