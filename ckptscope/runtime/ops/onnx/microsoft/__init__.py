"""The ops of com.microsoft, which onnxruntime's optimizers and quantizers put into models."""
