"""Numerical routines that know nothing of layers or models."""
