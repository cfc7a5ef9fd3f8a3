"""The ops of ONNX. Every module here is imported when the first one is looked up."""
