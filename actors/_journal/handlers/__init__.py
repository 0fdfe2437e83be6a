"""What each command does to a store, with one file for each family of commands."""
