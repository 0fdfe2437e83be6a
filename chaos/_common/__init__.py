"""What every kind of trial uses: its plan, its history, and the processes that it owns."""
