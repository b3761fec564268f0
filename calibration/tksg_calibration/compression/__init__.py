"""Pruning and int8, and the accuracy gate that judges them."""
