"""PyTorch models, to ONNX by both exporters, and from there through onnxruntime's dynamic quantizer."""

from functools import partial

from scripts.check_conversions.keras_models import MINILM


def resnet50():
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False)
    return model, (torch.randn(1, 3, 224, 224),)


def minilm():
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = AutoModel.from_pretrained(MINILM)

        def forward(self, ids, mask):
            return self.bert(input_ids=ids, attention_mask=mask).to_tuple()

    return Encoder(), (
        torch.randint(1000, 2000, (2, 16)),
        (torch.arange(16) < torch.tensor([[16], [9]])).long(),
    )


def bidirectional_lstm():
    import torch

    lstm = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
    return torch.nn.Sequential(torch.nn.Embedding(20000, 128), lstm), (torch.randint(0, 20000, (1, 64)),)


def conversions(name, build, folder):
    source = folder / f"{name}.pt"
    targets = [folder / f"{name}-{each}.onnx" for each in ("torchscript", "dynamo", "dynamic")]
    if not all(each.exists() for each in (source, source.with_suffix(".pt2"), *targets)):
        import torch
        from onnxruntime.quantization import quantize_dynamic

        torch.manual_seed(0)
        model, inputs = build()
        torch.save(model.eval().state_dict(), source)
        torch.export.save(torch.export.export(model, inputs), source.with_suffix(".pt2"))
        for target, is_dynamo in zip(targets, (False, True), strict=False):
            torch.onnx.export(model, inputs, target, dynamo=is_dynamo, verbose=False)
        quantize_dynamic(targets[0], targets[2], per_channel=True)
    return [(source, target) for target in targets]


MODELS = {"torch-resnet-50": resnet50, "torch-minilm": minilm, "torch-bi-lstm": bidirectional_lstm}
CONVERSIONS = {name: partial(conversions, name, build) for name, build in MODELS.items()}
