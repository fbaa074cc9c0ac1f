"""Sessions on an NVIDIA GPU, and the ways that rows reach one."""
