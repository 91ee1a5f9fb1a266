"""Certifies a model from its predictions and a few labels.

A batch comes in, a `Design` draws rows from it, and those wait in the `Audit` for their labels.
The design then reads a status from the evidence.
"""
