"""Stack samples of every thread, taken without ever interrupting a system call."""
