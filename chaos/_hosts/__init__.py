"""A trial with many hosts on one PostgreSQL database."""
