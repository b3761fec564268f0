"""A trained model and all that was fitted on top of it."""
