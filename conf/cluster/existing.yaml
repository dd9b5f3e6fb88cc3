kind: existing
