"""Which columns have moved since training, and how."""
