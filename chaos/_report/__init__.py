"""A judged history as JSON, as text and as a page."""
