"""Pictures, sounds, tables and text, each made into what an input of the graph takes."""
