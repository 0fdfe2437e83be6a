"""Crashing a user's own actor: ``crash_test`` and ``python -m chaos TARGET``."""
