"""Carving a slow job down to one small script that stands alone and shows the same slowdown."""
