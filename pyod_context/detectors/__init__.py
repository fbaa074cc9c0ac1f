"""The base class that runs the pipeline, then one file a detector."""
