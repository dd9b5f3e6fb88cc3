"""Any program, unchanged, in place of a rank."""
