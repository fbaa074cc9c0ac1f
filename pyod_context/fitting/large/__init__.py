"""Fit on more rows than memory holds: the model trains on a sample, and every row is counted."""
