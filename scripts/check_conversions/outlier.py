"""An int8 MobileNetV2 with an outlier channel: `--layers` against onnxruntime's quantization debugger."""

import numpy as np

import ckptscope
from benchmarks.accuracy import quantize
from benchmarks.networks import untrained_mobilenet

FACTOR = 300


def export(path):
    """Untrained. One channel of a projection is made large, and the next layer's kernel undoes it."""
    import torch

    model = untrained_mobilenet(10, lambda: torch.from_numpy(pictures()))
    with torch.no_grad():
        body = model.mobilenet_v2
        norm = body.conv_stem.reduce_1x1.normalization
        norm.weight[3] *= FACTOR
        norm.bias[3] *= FACTOR
        body.layer[0].expand_1x1.convolution.weight[:, 3] /= FACTOR
    torch.onnx.export(
        model.eval(), (torch.from_numpy(pictures()[:1]),), path, input_names=["x"], dynamo=False
    )


def pictures():
    return np.random.default_rng(0).uniform(-1, 1, (8, 3, 224, 224)).astype("f4")


def debugger_falls(source, quantized, feeds):
    """The tensor at which the SQNR between the models falls the most, and the one before it."""
    import onnx
    from onnxruntime.quantization import qdq_loss_debug as debug

    found = []
    for path in (quantized, source):
        debug.modify_model_output_intermediate_tensors(path, augmented := path.with_suffix(".debug"))
        found.append(debug.collect_activations(str(augmented), iter(feeds)))
    errors = debug.compute_activation_error(debug.create_activation_matching(*found))
    names = [name for node in onnx.load(source).graph.node for name in node.output if name in errors]
    at = int(np.argmin(np.diff([errors[name]["xmodel_err"] for name in names])))
    return names[at], names[at + 1]


def judge(folder):
    source, quantized, data = (folder / f"outlier{each}" for each in (".onnx", "-int8.onnx", ".npz"))
    feeds = [{"x": each[None]} for each in pictures()]
    if not quantized.exists():
        export(source)
        np.savez(data, x=pictures())
        quantize(source, quantized, feeds)
    ours = ckptscope.diff_run(source, quantized, data=data, layers=True)["worst_layer"]["a"]
    theirs = debugger_falls(source, quantized, feeds[:2])
    print(
        f"{quantized.name}: the worst layer is {ours}; the debugger shows the fall from",
        " to ".join(theirs),
        flush=True,
    )
    return ours in theirs
