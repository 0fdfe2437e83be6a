"""The Python clients, and the operations that they carry out with a supervisor."""
