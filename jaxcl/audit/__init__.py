"""Certifies a model that is trained elsewhere, from its predictions and a few labels."""
