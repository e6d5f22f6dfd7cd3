from capture.jobs import jobs  # noqa: F401
