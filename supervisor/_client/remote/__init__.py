"""The Python client over HTTP."""
