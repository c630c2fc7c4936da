"""Numerical machinery: optimisers, derivatives of an optimum, and fast loops."""
