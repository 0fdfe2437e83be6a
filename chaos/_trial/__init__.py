"""A trial on one host."""
