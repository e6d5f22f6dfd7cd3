"""A run reduced to labelled time."""
