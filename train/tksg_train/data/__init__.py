"""Data sets as training sees them."""
