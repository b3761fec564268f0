"""CoMT's chain of medical thought."""
