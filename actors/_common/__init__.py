"""Small parts that know nothing of runs: limits, errors, text, units and the operating system."""
