"""Fit on more rows than memory holds: a sample teaches the model, and every row is counted."""
