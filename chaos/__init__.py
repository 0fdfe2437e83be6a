"""Kill Perdure's processes at random and check its promises. Run it as ``python -m chaos``."""
