"""Read input files into Arrow tables, for the command line and for `read_table`.

In reading order:

- `files`: one input file, its compression and format, and the options that say how to read it.
- `data`: picks a reader for each file and joins the files into one table. It holds `read_table`.
- `delimited` and `parquet`: the readers that go through pyarrow in batches.
- `rows`: the base class of the readers in `json_files`, `logs`, `directives` and `workbook`.
- `typed`: converts columns of text to numbers and times, for `read_table`.
- `cells`: adapts what was read to a model: column names, number formats and time formats.

Every reader has the column `names` and `types`, yields its rows from `tables()`, and finds a row's
file and line with `locate(row)`. All but Parquet's give each cell as text, with "" for missing.
"""
