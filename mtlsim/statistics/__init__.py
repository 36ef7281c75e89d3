"""Means over seeds, their sampling error, and the significance tests that use them."""
