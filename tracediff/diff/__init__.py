"""The diff engine."""
