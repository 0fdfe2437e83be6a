"""Pure functions that judge a history. They share no code with what they judge."""
