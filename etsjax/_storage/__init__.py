"""Saved fits."""


class NewerFormat(Exception):
    """A file holds something that this version does not know."""
