"""From base forecasts to forecasts that add up: their means, spreads and paths."""
