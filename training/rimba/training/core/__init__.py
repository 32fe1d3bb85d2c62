"""The grower: one set of kernels for every task and criterion. docs/architecture.md walks through it."""
