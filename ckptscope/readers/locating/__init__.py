"""From what a user typed to the files of one model, and to their format."""
