"""A function of tensors, exported as it is or decomposed, and answered by PyTorch."""

import io
import logging
import warnings

import torch

from scripts.differential.cases import Case, RefusedError, cases

warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)


class _Applied(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return torch.utils._pytree.tree_leaves(self.function(*inputs))


def programs(table):
    """Each row takes the seeded choices, and gives a function or a module, and then arrays to feed."""
    for name, row in table.items():
        for is_decomposed in (False, True):

            def make(draw, _, row=row, name=name, is_decomposed=is_decomposed):
                torch.manual_seed(draw.integer(0, 1 << 30))
                try:
                    return _answered(is_decomposed, "open sizes" in name, *row(draw))
                except Exception as error:  # noqa: BLE001
                    raise RefusedError(repr(error)) from None

            cases(name + ", decomposed" * is_decomposed)(make)


def _answered(is_decomposed, is_open, function, *arrays):
    module, inputs = _Applied(function).eval(), tuple(map(torch.tensor, arrays))
    for name, each in module.named_buffers():
        each.copy_(torch.rand(each.shape) + 0.3) if "running" in name else None
    shapes = (
        (tuple(dict.fromkeys(range(each.ndim), torch.export.Dim.AUTO) for each in inputs),)
        if is_open
        else None
    )
    program = torch.export.export(module, tuple(each.clone() for each in inputs), dynamic_shapes=shapes)
    program = program.run_decompositions() if is_decomposed else program
    if is_open:
        inputs = tuple(torch.cat([each, each[:1]]).repeat_interleave(2, -1) for each in inputs)
    with torch.no_grad():
        results = program.module()(*(each.clone() for each in inputs))
    for graph in (each.graph for each in program.graph_module.modules() if hasattr(each, "graph")):
        for node in graph.nodes:
            node.meta.pop("stack_trace", None)  # It has this machine's paths.
    program.example_inputs, file = None, io.BytesIO()
    torch.export.save(program, file)
    signature = program.graph_signature
    feeds = {name: each.numpy() for name, each in zip(signature.user_inputs, inputs, strict=True)}
    is_narrow = any(each.dtype in (torch.float16, torch.bfloat16) for each in results)
    values = [
        (each.float() if each.dtype == torch.bfloat16 else each).detach().resolve_conj().numpy()
        for each in results
    ]
    tolerance = 2e-2 if is_narrow else 1e-4
    return Case(
        ".pt2",
        file.getvalue(),
        feeds,
        {f"output {at}": each for at, each in enumerate(values)},
        tolerance,
        tolerance,
    )
