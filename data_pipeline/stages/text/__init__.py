"""The work behind the assets of a text source. `stages/chain.py` decides which of it is due."""
