"""The job's side of `tracediff reproduce`: recording its calls into libraries, and timing the scripts made of them."""
