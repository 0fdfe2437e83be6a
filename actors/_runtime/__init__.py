"""What runs inside an actor's process: replay, steps and the links to the other processes."""
