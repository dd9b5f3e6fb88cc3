name: collectives
