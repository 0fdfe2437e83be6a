"""The supervisor process. It decides; it imports no user code and writes no SQL."""
