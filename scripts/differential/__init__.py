"""Random single ops and layers, against TFLite, Keras and PyTorch."""
