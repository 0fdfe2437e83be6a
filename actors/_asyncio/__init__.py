"""Actors whose body runs on asyncio. ``body.py`` explains how."""
