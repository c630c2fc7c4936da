"""Runs JAX functions over many series, in blocks of fixed shape. It holds no statistics."""
