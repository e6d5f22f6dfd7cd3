"""Which layer a stack belongs to. The rules are data, in `tables/`."""
