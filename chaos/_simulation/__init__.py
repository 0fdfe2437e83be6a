"""``Simulation``: the real engine, journal rules and scheduler in one process, on virtual time."""
