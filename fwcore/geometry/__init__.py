"""The feasible sets: a norm ball, intersected with the pixel box unless the plain ball is asked for."""

from fwcore.geometry.feasible_set import FeasibleSet
from fwcore.geometry.l1 import L1Set
from fwcore.geometry.l2 import L2Set
from fwcore.geometry.linf import LinfSet

__all__ = ["FEASIBLE_SETS", "FeasibleSet"]

FEASIBLE_SETS: dict[str, type[FeasibleSet]] = {"l1": L1Set, "l2": L2Set, "linf": LinfSet}
