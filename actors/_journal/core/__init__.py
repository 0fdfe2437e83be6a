"""Events, commands and the rules on them. Nothing here does I/O or reads a clock."""
