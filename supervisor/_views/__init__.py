"""The read model: queries that only read, and the JSON that they give."""
