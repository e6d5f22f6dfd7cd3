"""Reading settings, hooks and padding from the job's live objects."""
