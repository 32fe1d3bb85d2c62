"""Side-by-side measurements against the targets. docs/benchmarks.md has the method and the figures."""
