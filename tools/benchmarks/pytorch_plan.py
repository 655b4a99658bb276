"""Counts the memory traffic that torch.compile plans for a benchmark row's backbones, without running them.

The backbones are in bfloat16 and channels-last. Inductor's CPU scheduler stands in for its GPU one, so this is an
estimate. It leaves out augmentation, drawing the heatmaps, the pyramids, the sequence models and the optimiser, all of
which our own figure includes.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from baselines.pytorch_models import ConSignformer, Translator
from benchmarks import work


class _InTuple(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
        return (super().forward(x),)


def scheduled_bytes(graph: torch.fx.GraphModule, is_backward: bool) -> int:
    view_to_reshape(graph)
    examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    fake = examples[0].fake_mode
    with V.set_fake_mode(fake), DebugContext(), torch.no_grad():
        FakeTensorProp(graph, mode=fake).propagate_dont_convert_inputs(*examples)
        lowering = GraphLowering(graph, example_inputs=examples, shape_env=fake.shape_env, is_backward=is_backward)
        with V.set_graph_handler(lowering):
            lowering.run(*examples)
            lowering.init_wrapper_code()
            lowering._update_scheduler()
            return sum(kernel.get_read_write_buffers_sizes() for kernel in lowering.scheduler.nodes)


def planned_bytes(row: str) -> int:
    config, passes = work.MODELS[row], []
    shape, trains = work.batch_shape(config, quick=False), row != "inference"
    frames = shape.rows * shape.row_frames

    def counting(is_backward: bool) -> Callable[..., Any]:
        def compiler(graph: torch.fx.GraphModule, inputs: Any) -> Any:
            passes.append(scheduled_bytes(graph, is_backward))
            return make_boxed_func(graph.forward)

        return compiler

    with FakeTensorMode(allow_non_fake_inputs=True), torch.set_grad_enabled(trains):
        if config.translator:
            model = Translator(1, 1)
            backbones = [(model.resnet, (frames, 3, 224, 224))]
        else:
            model, sizes = ConSignformer(1, config.streams, False), {"rgb": (3, 224), "heatmap": (79, 112)}
            backbones = [
                (model.s3d[name], (1, sizes[name][0], frames, *sizes[name][1:] * 2)) for name in config.streams
            ]
        model.train(trains).set_layout(channels_last=True)
        for weight in model.parameters():
            weight.data = weight.data.to(torch.bfloat16) if weight.ndim > 3 else weight.data
        for backbone, size in backbones:
            x = model.laid_out(torch.empty(size, dtype=torch.bfloat16))
            compilers = (counting(False), counting(True), min_cut_rematerialization_partition, select_decomp_table())
            [maps] = aot_module_simplified(_InTuple(backbone), [x], *compilers)(x)
            if trains:
                maps.sum().backward()
    return sum(passes)


if __name__ == "__main__":
    print(json.dumps({"gb_moved": planned_bytes(sys.argv[2]) / 1e9}))
