"""The Python clients, and the commands that they send to a supervisor."""
