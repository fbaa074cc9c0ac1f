"""Counts and sums by context. Those of two chunks of rows add up to those of both."""
