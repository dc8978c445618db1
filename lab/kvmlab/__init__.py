"""A real KVM host under QEMU's software emulation, for tests, demos and benchmarks."""
