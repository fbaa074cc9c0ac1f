"""Fit a detector on a table that is too large for memory.

- `sources`: reads a table block by block, to sample it, count it and sort it by time.
- `fit`: trains on the sample, with the statistics and any history of all rows.
- `spark`: a source whose counting and history run on Spark's executors.
"""
