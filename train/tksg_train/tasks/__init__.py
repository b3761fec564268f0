"""What each phase of training learns."""
