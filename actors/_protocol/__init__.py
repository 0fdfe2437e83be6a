"""What the supervisor, spawners and actors say to each other."""
