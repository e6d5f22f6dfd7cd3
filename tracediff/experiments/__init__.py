"""Running the candidate with something changed, and measuring again: to prove a cause, or to bisect."""
