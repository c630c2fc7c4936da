"""Times: their types, their frequency, and each series' regular grid of them."""
