"""What users get back: fits and forecasts, with every verb written once for all methods."""
