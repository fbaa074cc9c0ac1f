"""Torch modules, and the one loop that trains them all."""
