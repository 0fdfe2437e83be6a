"""Frames and messages that Perdure's processes exchange."""
