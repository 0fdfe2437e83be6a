"""The supervisor process and its entry points. It imports no user code and writes no SQL."""
