"""Reading values in blocks, on threads or on a cluster."""
