"""The dashboard: a web page on loopback. Its routes are private, and change without notice."""
