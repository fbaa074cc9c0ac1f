"""The operators that we may use in an encoded graph, with the types for which CUDA has a kernel.

From ONNX Runtime's docs/OperatorKernels.md at opset 18. ArgMax is left out, since the oldest
Runtime that we allow lacks it; and CumSum, whose kernel is quadratic.
`tests/gpu/test_hollow_cuda.py` puts whole models before the providers themselves.
"""

import onnx

FLOATS = {"float32", "float64"}
NUMBERS = FLOATS | {"int32", "int64"}
ANY = NUMBERS | {"bool"}
KERNELS = {
    operator: types
    for operators, types in {
        "Cast Concat Equal Gather GatherElements Identity Reshape Slice Squeeze Transpose": ANY,
        "Abs Add Div Greater Less LessOrEqual Max Min Mul Neg Sub TopK Where": NUMBERS,
        "Clip Elu Exp Floor Gemm IsNaN LeakyRelu Log LogSoftmax MatMul Pow": FLOATS,
        "ReduceMax ReduceMin ReduceSum Relu Sigmoid Sign Softplus Sqrt Tanh": FLOATS,
        "And Not Or": {"bool"},
    }.items()
    for operator in operators.split()
}


def nodes_off_cuda(path):
    """Each operator and type in a file for which CUDA has no kernel."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {
        value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)
    }
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    used = {
        (
            node.op_type,
            onnx.helper.tensor_dtype_to_np_dtype(types[node.input[node.op_type == "Where"]]).name,
        )
        for node in graph.node
    }
    return {(operator, kind) for operator, kind in used if kind not in KERNELS.get(operator, ())}
