"""Perdure on PostgreSQL: its rate beside DBOS's, a run's move between hosts, and unit costs.

The server has default settings, and its files are in TMPDIR, which should be on a disk.
"""

from scripts.benchmarks.postgres.round import measure

__all__ = ["measure"]
