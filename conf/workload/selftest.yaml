name: selftest
