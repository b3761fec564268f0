"""Draft radiology reports from chest X-rays."""
