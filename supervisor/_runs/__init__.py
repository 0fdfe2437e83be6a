"""Starting, watching and releasing the attempts of runs."""
