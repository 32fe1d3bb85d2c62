"""Scoring files, on one machine (`local.score_file`) or on a Dask cluster (`cluster.score_on_cluster`)."""
