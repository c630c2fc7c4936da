"""The default model: a bank of ETS recursions, and a small learned network that weights them."""
