"""The HTTP API, which a daemon serves from a process of its own."""
