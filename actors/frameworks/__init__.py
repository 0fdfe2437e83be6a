"""Adapters that make other frameworks' agents durable. Each module needs its own extra."""
