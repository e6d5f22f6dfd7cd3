"""Two profiles side by side: the unit, the ledger and the aligned call graph."""
