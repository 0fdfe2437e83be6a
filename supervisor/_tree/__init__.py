"""What a daemon's configuration keeps going: supervision trees, schedules and retention."""
