"""The spawner, which imports an app and forks, and the life of each process that it forks."""
