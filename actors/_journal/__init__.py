"""The record of every run: its events, the rules on them, and the process that writes them."""
