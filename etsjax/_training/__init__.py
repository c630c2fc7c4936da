"""Training the default model: on a user's table, and for the numbers that etsjax ships."""
