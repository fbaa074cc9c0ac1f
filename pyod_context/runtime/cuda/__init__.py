"""Run a graph on an NVIDIA GPU.

`kernel.py` launches the graph as one compiled kernel, and `provider.py` has ONNX Runtime run the
graphs that the compiler cannot take. `tensors.py` scores rows that are already on the GPU.
"""
