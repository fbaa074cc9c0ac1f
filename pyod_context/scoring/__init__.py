"""Fitted state, and the formulas that score with it. Each also records its own ONNX graph."""
