"""Fit the `History` of a detector with `time=`."""
