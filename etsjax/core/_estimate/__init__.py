"""The parameters of each model, from data."""
