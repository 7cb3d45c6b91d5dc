"""Normalizing flows on TensorFlow, Keras 3 and TensorFlow Probability."""

from tfflows import bijectors, errors, images, layers, nets
from tfflows.columns import Columns
from tfflows.layers import NeuralODE
from tfflows.models import (
    FFJORD,
    IAF,
    MAF,
    NICE,
    NSF,
    Flow,
    FlowMatching,
    FlowPlusPlus,
    Glow,
    PlanarCNF,
    PlanarFlow,
    RadialFlow,
    RealNVP,
    load,
)
from tfflows.numerics import ode
from tfflows.numerics.soap import Soap

__version__ = "0.3.0"

__all__ = [
    "FFJORD",
    "IAF",
    "MAF",
    "NICE",
    "NSF",
    "Columns",
    "Flow",
    "FlowMatching",
    "FlowPlusPlus",
    "Glow",
    "NeuralODE",
    "PlanarCNF",
    "PlanarFlow",
    "RadialFlow",
    "RealNVP",
    "Soap",
    "bijectors",
    "errors",
    "images",
    "layers",
    "load",
    "nets",
    "ode",
]
