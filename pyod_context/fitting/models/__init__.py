"""A file for each kind of model. Each turns a `Lesson` into a `FittedModel`."""
