"""Launching commands under the collectors, and merging what they wrote."""
