"""Archives as folders. Imported only when one is met."""
