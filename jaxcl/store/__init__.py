"""Ledger files, and the folders that hold checkpoints."""
