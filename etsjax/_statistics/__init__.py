"""Batched mathematics that serves both the classical methods and `explore` and `stats`."""
