"""From the files that a command names to tables. Cells of text files stay text until `cells.py`."""
