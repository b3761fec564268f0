"""Studies with their signed reports and labels."""
