"""Carry on from a fit: the statistics take every new row, and a sample teaches the model anew."""
