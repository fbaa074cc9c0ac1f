"""Torch modules, and the one loop that trains them. What they learn leaves as plain arrays."""
