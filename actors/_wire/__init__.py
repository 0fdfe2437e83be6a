"""Frames, and the sockets that carry them between Perdure's processes."""
