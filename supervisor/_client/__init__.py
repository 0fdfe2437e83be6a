"""What runs in a client: reaching a supervisor, and reading a store."""
