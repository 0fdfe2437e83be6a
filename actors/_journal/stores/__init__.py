"""SQLite and PostgreSQL. All of Perdure's SQL is here."""
