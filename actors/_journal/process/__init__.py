"""The journal process, its client, and the jobs that need a store to themselves."""
