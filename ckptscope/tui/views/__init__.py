"""One module a view. Each is imported when it is first shown."""
