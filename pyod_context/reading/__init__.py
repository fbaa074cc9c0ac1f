"""From files to tables. The cells of a text file stay text until `cells.py` or `typed.py`."""
