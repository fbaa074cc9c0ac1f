"""A file's graph as machine code, by way of LLVM.

`operators.py` turns the graph into a `Plan` of loops over one row's cells, `loops.py` writes those
in LLVM's language with a vector lane for each row, and `kernel.py` compiles and calls them.
`ptx.py` wraps the same loops as a CUDA kernel.
"""
