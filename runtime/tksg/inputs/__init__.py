"""From files to studies and their pictures."""
