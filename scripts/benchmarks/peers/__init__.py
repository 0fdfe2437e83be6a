"""Perdure beside other durable runtimes, on the same workloads and the same disk.

``compare`` takes the figures and ``chart`` draws them. Each ``on_*`` module drives one system in a
``worker`` process. Those of the peers run in another environment, so they import nothing of Perdure.
"""
