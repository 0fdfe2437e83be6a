"""Generated programs, run under faults and judged by an oracle. docs/simulation.md has the theory."""
