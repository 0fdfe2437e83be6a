"""The control socket and its locks: reaching a supervisor, and launching processes."""
