"""Converters for PyOD's own detectors, one file a family.

Each takes the fitted model and a float64 tensor (rows, features), and returns float64 scores.
"""
