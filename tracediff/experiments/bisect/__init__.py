"""Finding the release, the commit or the package that made a job slower."""
