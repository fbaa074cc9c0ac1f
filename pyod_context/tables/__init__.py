"""Read tables, infer the type of each column, and encode cells as arrays for the models.

The modules, in reading order:

- `schema`: the fitted `Schema`, which encodes a table or a record as codes and numbers.
- `columns`: the column types that a schema holds, such as `Category`, `Number` and `Datetime`.
- `inference`: chooses those types from a training table, with the help of `identifiers` (IDs
  or amounts) and `time_formats` (how times are written).
- `messages`, `derived`: types for log messages, IP networks and spans between dates.
- `values`, `dates`: parse a cell as a category, a number or a time.
- `frames`: converts any input to a DataFrame, and finds columns by name.
- `timeline`: the time axis that orders events, and its windows.
- `sampling`: samples rows and cells, and scans Parquet data in blocks.
- `threads`: overlaps the steps of a long job.
- `phrases`, `errors`: format cells for reasons, errors and warnings.
- `reading/`: reads files, such as CSV, JSON, Parquet, Excel and logs.
"""
