"""Texts for language models: reading them, their tokens, their stream, and two checkpoints."""
