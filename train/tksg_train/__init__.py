"""The TKSG model, its retriever and its training."""
