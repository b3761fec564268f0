"""Scores for reports, with intervals and controls."""
