import numpy as np
import onnxruntime
from counts import counted
from onnx import TensorProto, helper


def test_each_run_is_a_step(record):
    ends = [[helper.make_tensor_value_info(name, TensorProto.INT64, [None, None])] for name in ("ids", "same")]
    graph = helper.make_graph([helper.make_node("Identity", ["ids"], ["same"])], "copy", *ends)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])

    def job():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for _ in range(10):
            session.run(["same"], {"ids": np.ones((3, 7), "int64")})

    run = record(job)
    assert (counted(run), run.counters["tokens"]) == ((10, 30, 0), 210)
    assert run.settings["onnxruntime.intra_op_num_threads"] == 1
    assert run.settings["onnxruntime.graph_optimization_level"] == "ORT_ENABLE_ALL"
