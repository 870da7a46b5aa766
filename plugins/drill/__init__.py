"""Throw-away clusters of real daemons, shared by the demo, the tests and the benchmarks."""
