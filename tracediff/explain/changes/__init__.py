"""The kinds of difference between two runs. Each module's `claims(growth)` lists those of one kind."""
