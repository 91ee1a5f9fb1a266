"""Ledger files and run folders."""

from jaxcl.store.ledger_file import read_ledger, write_ledger

__all__ = ["read_ledger", "write_ledger"]
