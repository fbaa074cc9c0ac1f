"""Adjustments: the steps from a raw score to the final one. See `scorer.Adjustment`."""
