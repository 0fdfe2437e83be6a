"""Reading and checking ``perdure.toml``."""
