"""Running a function over many pieces of work."""
