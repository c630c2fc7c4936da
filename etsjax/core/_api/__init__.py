"""The public functions of `core`, which check their arguments and take one series."""
