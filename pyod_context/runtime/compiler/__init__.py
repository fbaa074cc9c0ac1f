"""Compile an ONNX graph to machine code for the CPU, or to one CUDA kernel, by way of LLVM.

The generated function takes a few rows at a time through the whole graph, with one row in each
vector lane. `runtime/sessions.py` and `runtime/cuda.py` call the compiler, and fall back on ONNX
Runtime when it raises `UnsupportedError`. In reading order:

- `plan`: the intermediate representation, loops over scratch variables, and their allocator.
- `operators`: the front end, which lowers each ONNX operator to that representation.
- `lanes`: a small builder of LLVM IR, with vector arithmetic, exp and log.
- `loops`: the code generator, which turns a plan into one LLVM function.
- `targets`: the back ends, which compile that function for this CPU or wrap it as a CUDA kernel.
- `procedures`: a second front end, for the Python functions with which history finds its entries.
- `scan`: the loop that takes events through a compiled step, one after another, for history.
"""
