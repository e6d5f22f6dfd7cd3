"""Running two jobs at once, of which only one is ever on the machine. This needs Linux."""
