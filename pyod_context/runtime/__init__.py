"""Serve an exported ONNX file. Nothing here imports torch, pyod, scikit-learn or SciPy.

In reading order:

- `format`: the file's metadata, its version and its checksum.
- `detector`: `OnnxDetector`, which opens a file and scores tables.
- `records`: the fast path that scores one record at a time.
- `stream`: `Stream`, which remembers the events that it scores.
- `service`, `server`: check and score requests with a stream, and serve them over HTTP.
- `spark`: `score_spark`, and the Spark helpers that `fit_spark` also uses.
- `sessions`: choose an engine (ONNX Runtime or compiled code) for a graph, and pass rows to it.
- `onnx_runtime`: opens a graph in ONNX Runtime.
- `engines`: the base class of GPU engines, and the test rows on which engines are checked.
- `pruning`: cut a graph down to the outputs that are wanted.
- `reductions`: convert numbers for a graph in the float32 form.
- `compiler`: compile a graph to machine code, or to a CUDA kernel.
- `cuda`, `webgpu`: the engines that run on a GPU.
- `device_arrays`: score arrays that are already on a GPU.
"""
