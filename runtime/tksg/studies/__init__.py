"""From the user's paths to studies: which files there are, which belong together, and which may be read."""
