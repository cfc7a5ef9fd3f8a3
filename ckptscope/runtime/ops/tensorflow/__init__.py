"""The ops of TensorFlow. Every module here is imported when the first one is looked up."""
