"""Runs a bundle's stages, on the back end that suits the machine."""
