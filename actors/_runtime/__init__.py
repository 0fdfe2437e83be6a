"""Only what the first release looks for in another interpreter."""
