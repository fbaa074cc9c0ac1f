"""From training rows to fitted state. Only `torch/` imports torch, and only to train."""
