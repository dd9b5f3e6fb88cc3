kind: flux
