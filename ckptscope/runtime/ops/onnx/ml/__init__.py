"""The ops of ai.onnx.ml. Where the standard is vague, they do as onnxruntime does."""
