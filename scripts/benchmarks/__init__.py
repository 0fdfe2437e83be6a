"""Benchmarks, one a module. Run them with ``sh scripts/bench``."""
