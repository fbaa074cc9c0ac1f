"""From encoded columns to what a model sees, and plain statistics of each context."""
