"""A file for each kind of model. Each turns a `Training` into a `FittedModel`."""
