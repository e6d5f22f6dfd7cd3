"""What grew with no known change. Each module's `claims(growth)` says what some of the time is."""
