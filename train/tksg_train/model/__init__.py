"""The model, written once for training and for export."""
