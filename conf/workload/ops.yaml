name: ops
