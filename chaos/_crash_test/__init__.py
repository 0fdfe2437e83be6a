"""Crashing a user's own actor: ``crash_test`` and ``python -m chaos TARGET``.

The actor first runs undisturbed, which gives the baseline. `plan` lists the crash points that the
baseline passed. `runner` runs the actor again for each chosen point, and kills it there. `judge`
compares each of those runs with the baseline, and `report` prints what it found.
"""
