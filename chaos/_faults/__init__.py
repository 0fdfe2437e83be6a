"""Faults other than signals: a clock that jumps, a disk that fails, a connection that breaks."""
