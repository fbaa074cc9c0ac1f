"""A stream over HTTP. It needs the `serve` extra."""
