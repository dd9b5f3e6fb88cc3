"""Latency and bandwidth of collectives, and of each link."""
