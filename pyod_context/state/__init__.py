"""Fitted state as plain data, and the readers of what earlier releases stored."""
