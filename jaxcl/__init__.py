"""Continual learning in JAX, with risk certificates."""
