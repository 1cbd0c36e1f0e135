"""Splitting by identity, as pure functions of arrays."""
