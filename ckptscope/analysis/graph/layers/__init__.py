"""A model's flow from input to output, a layer a row, with each one's shape and cost."""
