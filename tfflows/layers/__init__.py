"""Invertible Keras layers, and the scalar maps that couplings and autoregressions apply."""

from tfflows.layers.actnorm import ActNorm
from tfflows.layers.autoregressive import Autoregressive
from tfflows.layers.base import Invertible
from tfflows.layers.chain import Chain, Invert
from tfflows.layers.condition import ScaledCondition
from tfflows.layers.coupling import Coupling
from tfflows.layers.from_bijector import FromBijector
from tfflows.layers.linear import LULinear
from tfflows.layers.maps import Additive, Affine, ScalarMap, Spline
from tfflows.layers.marginal import Marginal
from tfflows.layers.permute import Permute
from tfflows.layers.planar import Planar
from tfflows.layers.radial import Radial
from tfflows.layers.scale import Scale

__all__ = [
    "ActNorm",
    "Additive",
    "Affine",
    "Autoregressive",
    "Chain",
    "Coupling",
    "FromBijector",
    "Invert",
    "Invertible",
    "LULinear",
    "Marginal",
    "Permute",
    "Planar",
    "Radial",
    "ScalarMap",
    "Scale",
    "ScaledCondition",
    "Spline",
]
