"""Running a model for a person: choosing feeds, watching the run, and judging its results."""
