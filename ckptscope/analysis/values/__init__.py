"""Parts of one tensor: an index, a plane, the filters of a convolution."""
