"""Replay and steps, inside one attempt. It is handed its journal link and its clock."""
