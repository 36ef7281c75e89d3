"""The plot functions. Keyword arguments, such as p=256 or task=1, select the slice to draw.

These modules import matplotlib lazily, so that a process can list the figures without its cost.
"""
