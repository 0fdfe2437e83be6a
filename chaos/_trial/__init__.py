"""A trial on one host.

A trial starts Perdure on a temporary store. The driver makes runs as a user would, while the
nemesis (Jepsen's word for the part that causes faults) kills processes and breaks the disk and the
clock. Then the faults stop, and every run must end. What happened is gathered into a
`TrialHistory`, which the checkers judge. Meanwhile `daemon` tests a supervision tree.
"""
