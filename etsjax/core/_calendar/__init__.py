"""Seasons that are long, several, or tied to the date."""
