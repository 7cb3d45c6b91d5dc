"""Measurements of speed, memory and likelihood. `docs/results.md` has the commands."""
