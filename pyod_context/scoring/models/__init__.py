"""Models: each gives rows a raw score, and says how surprising each cell is."""
