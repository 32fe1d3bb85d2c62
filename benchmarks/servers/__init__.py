"""What the serving benchmarks run: the peers, their models, and the load."""
