"""Runs kvmscope and perf in turns on long recordings."""
