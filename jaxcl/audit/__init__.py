"""Certifies a model that is trained elsewhere, from its predictions and a few labels."""

from jaxcl.audit.uniform import Score, draw, score

__all__ = ["Score", "draw", "score"]
