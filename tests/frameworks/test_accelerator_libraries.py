"""GradScaler, FSDP, DeepSpeed and apex, by their Python frames, annotations and operators."""

import subprocess
import sys

import pytest

import tracediff
from scripted import BACKWARD, CALL, FORWARD, MAIN, frame
from tracediff.frameworks import rules
from tracediff.model.frames import Frame
from tracediff.profile.classify import canonical, classify

ENGINE, ZERO, FSDP = "@deepspeed/runtime/engine.py", "@deepspeed/runtime/zero/stage3.py", "@torch/distributed/fsdp"
NVTX = "@deepspeed/utils/nvtx.py:wrapped_fn"
SHARDED = """
import sys, torch
from torch.distributed.fsdp import fully_shard
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
model = fully_shard(torch.nn.Linear(8, 8))
with torch.profiler.profile(with_stack=True) as profiler:
    model(torch.ones(2, 8)).sum().backward()
profiler.export_chrome_trace(sys.argv[1])
torch.distributed.destroy_process_group()
"""


def operator(name):
    return Frame(name, origin="operator")


def annotation(name):
    return Frame(name, origin="annotation")


@pytest.mark.parametrize(
    ("stack", "layer"),
    [
        ((operator("aten::_amp_foreach_non_finite_check_and_unscale_"),), "compute.optimizer"),
        ((MAIN, operator("aten::_foreach_norm"), Frame("norm on the device", origin="kernel")), "compute.optimizer"),
        ((*FORWARD, operator("aten::_foreach_add")), "compute.forward"),
        ((MAIN, "@torch/amp/grad_scaler.py:GradScaler.step", operator("aten::item")), "compute.optimizer"),
        ((MAIN, f"{FSDP}/sharded_grad_scaler.py:unscale_"), "compute.optimizer"),
        ((CALL, f"{FSDP}/fully_sharded_data_parallel.py:forward"), "framework.fsdp"),
        ((CALL, f"{FSDP}/fully_sharded_data_parallel.py:forward", *FORWARD), "compute.forward"),
        ((*BACKWARD, f"{FSDP}/_runtime_utils.py:_post_backward_hook"), "framework.fsdp"),
        ((CALL, f"{FSDP}/_runtime_utils.py:_unshard", f"{FSDP}/_flat_param.py:_alloc"), "communication"),
        ((annotation("FSDP::pre_forward (blocks.3)"), operator("aten::view")), "framework.fsdp"),
        ((annotation("FSDP::pre_forward"), annotation("FSDP::all_gather_copy_out (blocks.3)")), "communication"),
        ((annotation("FullyShardedDataParallel.forward"), operator("aten::mm")), "compute.forward"),
        ((MAIN, CALL, NVTX, f"{ENGINE}:DeepSpeedEngine.forward"), "framework.deepspeed"),
        ((MAIN, f"{ENGINE}:DeepSpeedEngine.forward", CALL, "@deepspeed/moe/layer.py:MoE.forward"), "compute.forward"),
        ((MAIN, f"{ENGINE}:DeepSpeedEngine.backward", NVTX, f"{ZERO}:backward", *BACKWARD), "compute.backward"),
        ((MAIN, *BACKWARD, NVTX, f"{ZERO}:reduce_partition_and_remove_grads"), "communication"),
        ((*FORWARD, "@deepspeed/runtime/zero/parameter_offload.py:_pre_forward_module_hook"), "framework.deepspeed"),
        ((MAIN, f"{ENGINE}:DeepSpeedEngine.step", NVTX, f"{ZERO}:_prepare_sub_group"), "compute.optimizer"),
        ((MAIN, f"{ENGINE}:DeepSpeedEngine.step", "@deepspeed/utils/timer.py:stop"), "logging.logger"),
        ((MAIN, f"{ENGINE}:DeepSpeedEngine.save_checkpoint", f"{ZERO}:state_dict"), "checkpoint"),
        ((annotation("DeepSpeedZeroOptimizer_Stage3.step"), operator("aten::copy_")), "compute.optimizer"),
        ((MAIN, "@apex/optimizers/fused_adam.py:FusedAdam.step"), "compute.optimizer"),
        ((*FORWARD, "@apex/normalization/fused_layer_norm.py:forward"), "compute.forward"),
        ((MAIN, *BACKWARD, "@apex/parallel/distributed.py:allreduce_hook"), "communication"),
        ((Frame("multi_tensor_apply_kernel on the device", origin="kernel"),), "compute.optimizer"),
    ],
)
def test_layer(stack, layer):
    table = rules.load()
    frames = [canonical(frame(entry) if isinstance(entry, str) else entry, table) for entry in stack]
    assert classify(frames, [tuple(range(len(frames)))], table)[0].layer == layer


def test_the_hooks_of_a_really_sharded_model_are_not_the_users(tmp_path):
    subprocess.run([sys.executable, "-c", SHARDED, tmp_path / "t.json"], check=True)
    layers = {layer["id"] for layer in tracediff.load(tmp_path / "t.json").layers()}
    assert {"framework.fsdp", "communication", "compute.forward", "compute.backward"} <= layers
    assert not any(layer.startswith("hooks") for layer in layers)
