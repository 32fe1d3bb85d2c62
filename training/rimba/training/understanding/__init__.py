"""Reading a published model: its scores on a table, its review, and its trees as rules and diagrams."""
