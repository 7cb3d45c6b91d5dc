"""Conditioner networks: they turn part of an example into the parameters of a scalar map."""

from tfflows.nets.made import MADE
from tfflows.nets.mlp import MLP

__all__ = ["MADE", "MLP"]
