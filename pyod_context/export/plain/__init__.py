"""Converters for PyOD's own detectors, one file a family.

Each takes the fitted model and float64 rows, and returns their scores through the array interface.
"""
