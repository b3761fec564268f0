"""Other people's pretrained networks."""
