"""Runs the core over panels: series and models become lanes, in blocks of fixed size."""
