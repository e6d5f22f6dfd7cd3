"""Explains why one run is slower than another."""
