"""Reading and writing report text."""
