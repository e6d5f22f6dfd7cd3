"""What is known of each framework: a folder with its layer rules."""
