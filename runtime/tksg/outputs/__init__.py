"""The output folder and the formats in it."""
