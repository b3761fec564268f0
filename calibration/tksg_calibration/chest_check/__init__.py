"""Fits the chest check."""
