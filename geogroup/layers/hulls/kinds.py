"""The declaration of each kind of hull. Other code reads its fields, and never tests its name."""

from collections.abc import Callable
from dataclasses import dataclass

from geogroup.layers.hulls.concave import build_concave_hulls
from geogroup.layers.hulls.convex import build_convex_hulls
from geogroup.layers.hulls.envelope import build_envelopes
from geogroup.layers.hulls.fitted import build_circles, build_ellipses, build_rectangles
from geogroup.layers.hulls.territories import build_territories
from geogroup.layers.hulls.types import HullInput, Hulls
from geogroup.layers.hulls.union import build_unions


@dataclass(frozen=True)
class HullKind:
    """How one kind of hull is built, and which guarantees it has."""

    name: str
    build: Callable[[HullInput], Hulls]
    options: tuple[str, ...] = ()  # those that it accepts in addition to the common ones
    length_columns: tuple[str, ...] = ()  # converted to metres, with the suffix _m, if possible
    angle_columns: tuple[str, ...] = ()
    covers_members: bool = True
    # A tiling fills ``clip`` itself, never overlaps, and depends on all clusters at once.
    is_tiling: bool = False
    is_convex: bool = True  # so that the ends of an edge represent all of it
    dissolves_members: bool = False  # instead of enclosing their vertices
    shows_circles: bool = False  # those of a method whose clusters are circles


HULL_KINDS = {
    kind.name: kind
    for kind in (
        HullKind("convex", build_convex_hulls),
        HullKind("concave", build_concave_hulls, options=("max_edge", "holes"), is_convex=False),
        HullKind("envelope", build_envelopes),
        HullKind(
            "rectangle",
            build_rectangles,
            length_columns=("major", "minor"),
            angle_columns=("bearing",),
        ),
        HullKind("circle", build_circles, length_columns=("radius",), shows_circles=True),
        HullKind(
            "ellipse",
            build_ellipses,
            options=("n_std",),
            length_columns=("major", "minor"),
            angle_columns=("bearing",),
            covers_members=False,
        ),
        HullKind("territory", build_territories, is_tiling=True, is_convex=False),
        HullKind("union", build_unions, is_convex=False, dissolves_members=True),
    )
}
