"""The future of a model whose parameters are known."""
