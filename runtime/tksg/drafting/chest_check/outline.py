"""Until its callers import from `network`."""

from tksg.drafting.chest_check.network import resized

__all__ = ["resized"]
