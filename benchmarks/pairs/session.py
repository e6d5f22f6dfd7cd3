"""Inference in ONNX Runtime. usage: session.py batched|one-by-one"""

import sys

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from truth import Clock

ROWS, WIDTH, DEPTH = 8192, 1024, 3


def network():
    nodes = [helper.make_node("MatMul", [f"x{level}", f"w{level}"], [f"x{level + 1}"]) for level in range(DEPTH)]
    values = np.random.default_rng(0).random((DEPTH, WIDTH, WIDTH), dtype=np.float32) / WIDTH
    weights = [numpy_helper.from_array(values[level], f"w{level}") for level in range(DEPTH)]
    ends = [[helper.make_tensor_value_info(f"x{level}", TensorProto.FLOAT, [None, WIDTH])] for level in (0, DEPTH)]
    graph = helper.make_graph(nodes, "network", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


if __name__ == "__main__":
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, batch = onnxruntime.InferenceSession(network(), options), 64 if sys.argv[1] == "batched" else 1
    with Clock(ROWS // batch, ROWS):
        for _ in range(ROWS // batch):
            session.run(None, {"x0": np.ones((batch, WIDTH), "float32")})
