"""The minimum seed count at which a standard error can satisfy a study's `precision`."""

# Fewer seeds can miss the long tail of an error's distribution, and so understate its variance.
MIN_PRECISION_SEED_COUNT = 32
