"""The job's side of `tracediff run`, in which two jobs take turns on the machine."""
