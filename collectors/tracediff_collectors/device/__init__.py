"""Following an accelerator with no profiler attached to it, since one leaves the job slower once it has stopped."""
