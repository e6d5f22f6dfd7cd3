"""What a run and a comparison are, and the capture file format."""
