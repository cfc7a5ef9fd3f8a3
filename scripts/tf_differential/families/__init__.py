"""One module of case generators for each family of ops. They are found automatically."""
