"""The output of `get-tensor`: one tensor's values and statistics."""
