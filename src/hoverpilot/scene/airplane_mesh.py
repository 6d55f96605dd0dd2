"""A quad mesh of an aerobatic model airplane, in metres in the forward-right-down body frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.scene.canvas import Colour, Points

RED = (226, 38, 44)
WHITE = (250, 250, 248)
NAVY = (24, 42, 96)
YELLOW = (255, 196, 30)
BLACK = (34, 34, 38)
CANOPY_BLUE = (36, 74, 112)

PROPELLER_X_M = 0.44
PROPELLER_RADIUS_M = 0.23
MAX_DEFLECTION_RAD = np.radians(35)

_LOFT_SIDE_COUNT = 12
_CONTROL_SURFACE_PANEL_INDEX = 2


class _Section(NamedTuple):
    """An elliptical cross-section of a lofted body."""

    x: float
    half_width: float
    half_height: float
    centre_z: float


class _Rib(NamedTuple):
    """A chordwise section of a lifting surface."""

    y: float
    leading_edge_x: float
    hinge_x: float
    trailing_edge_x: float


type _BayColours = tuple[Colour, Colour, Colour]
"""The leading edge, the middle and the control surface, between two ribs."""

_FUSELAGE_SECTIONS = (
    _Section(0.54, 0.002, 0.002, 0.0),
    _Section(0.50, 0.028, 0.028, 0.0),
    _Section(0.44, 0.044, 0.044, 0.0),
    _Section(0.43, 0.066, 0.06, 0.008),
    _Section(0.37, 0.084, 0.088, 0.018),
    _Section(0.22, 0.088, 0.102, 0.018),
    _Section(0.05, 0.088, 0.106, 0.016),
    _Section(-0.12, 0.084, 0.104, 0.012),
    _Section(-0.30, 0.072, 0.104, 0.0),
    _Section(-0.48, 0.052, 0.086, 0.0),
    _Section(-0.66, 0.03, 0.064, 0.0),
    _Section(-0.84, 0.008, 0.045, 0.0),
)
_CANOPY_SECTIONS = (
    _Section(0.08, 0.01, 0.005, -0.085),
    _Section(0.0, 0.046, 0.05, -0.085),
    _Section(-0.10, 0.056, 0.08, -0.085),
    _Section(-0.21, 0.052, 0.074, -0.085),
    _Section(-0.32, 0.036, 0.046, -0.085),
    _Section(-0.42, 0.005, 0.005, -0.088),
)
_WHEEL_PANT_SECTIONS = (
    _Section(0.31, 0.002, 0.002, 0.29),
    _Section(0.27, 0.02, 0.03, 0.29),
    _Section(0.20, 0.024, 0.04, 0.29),
    _Section(0.07, 0.002, 0.006, 0.28),
)
_TYRE_SECTIONS = (
    _Section(0.255, 0.002, 0.002, 0.32),
    _Section(0.23, 0.012, 0.032, 0.32),
    _Section(0.18, 0.012, 0.032, 0.32),
)
_WHEEL_Y_M = 0.21


class _Face(NamedTuple):
    vertices: Points
    """Shape (4, 3), clockwise as seen from outside."""
    colour: Colour
    displacements: Points
    """Each vertex's displacement at full deflection of each control: shape (4, 4, 3)."""


@dataclass(frozen=True)
class Mesh:
    """The airplane's quadrilateral faces."""

    vertices: Points
    """Shape (face, 4, 3), with the controls neutral."""
    colours: Points
    """Shape (face, 3)."""
    displacements: Points
    """Shape (face, control, 4, 3), at full positive deflection of each of `CHANNELS`."""
    sides: NDArray[np.intp]
    """Shape (face,): -1 left of the fuselage, 0 on it, 1 right of it. Used for depth sorting."""

    def compute_deflected_vertices(self, controls: ArrayLike) -> Points:
        """Return `vertices` with the control surfaces deflected by `controls`, on [-1, 1]."""
        deflections = np.asarray(controls, float)
        return self.vertices + np.einsum("c,fcvk->fvk", deflections, self.displacements)


@cache
def build_airplane_mesh() -> Mesh:
    """Return the mesh, which is cached and must not be modified."""
    right_faces = _build_wing() + _build_tailplane() + _build_landing_gear()
    left_faces = [_mirror_face(face) for face in right_faces]
    centre_faces = _build_fuselage() + _build_fin()
    faces = left_faces + centre_faces + right_faces
    return Mesh(
        vertices=np.array([face.vertices for face in faces]),
        colours=np.array([face.colour for face in faces], float),
        displacements=np.array([face.displacements for face in faces]),
        sides=np.repeat([-1, 0, 1], [len(left_faces), len(centre_faces), len(right_faces)]),
    )


def _make_face(vertices: ArrayLike, colour: Colour) -> _Face:
    """Return a face with zero displacements."""
    return _Face(np.array(vertices, float), colour, np.zeros((len(CHANNELS), 4, 3)))


def _flip_winding(face: _Face) -> _Face:
    return _Face(face.vertices[::-1], face.colour, face.displacements[:, ::-1])


def _mirror_face(face: _Face) -> _Face:
    """Reflect a right-side face to the left side, where the aileron deflects the opposite way."""
    displacements = face.displacements.copy()
    displacements[CHANNELS.index("aileron")] *= -1
    return _flip_winding(_Face(face.vertices * (1, -1, 1), face.colour, displacements))


def _build_loft(sections: Sequence[_Section], colours: ArrayLike, y: float = 0) -> list[_Face]:
    """Join `sections`, from front to rear and centred on `y`, into a tube.

    `colours` is one colour, or has shape (segment, side, 3) with side 0 at the top.
    """
    angles = np.linspace(0, 2 * np.pi, _LOFT_SIDE_COUNT + 1)
    outlines = [
        np.stack(
            [
                np.full_like(angles, section.x),
                y + section.half_width * np.sin(angles),
                section.centre_z - section.half_height * np.cos(angles),
            ],
            axis=1,
        )
        for section in sections
    ]
    face_colours = np.broadcast_to(colours, (len(outlines) - 1, _LOFT_SIDE_COUNT, 3))
    return [
        _make_face(
            [front[side], front[side + 1], rear[side + 1], rear[side]],
            tuple(face_colours[segment, side]),
        )
        for segment, (front, rear) in enumerate(pairwise(outlines))
        for side in range(_LOFT_SIDE_COUNT)
    ]


def _build_lifting_surface(
    ribs: Sequence[_Rib],
    half_thickness_ratio: float,
    channel: Channel,
    upper_colours: Sequence[_BayColours],
    lower_colours: Sequence[_BayColours],
) -> list[_Face]:
    """Build a right wing or tailplane from root to tip, with a control surface on `channel`.

    `half_thickness_ratio` is relative to the chord ahead of the hinge.
    """
    upper_faces = _build_skin(ribs, -half_thickness_ratio, channel, upper_colours)
    lower_faces = _build_skin(ribs, half_thickness_ratio, channel, lower_colours)
    return upper_faces + [_flip_winding(face) for face in lower_faces]


def _build_skin(
    ribs: Sequence[_Rib], z_ratio: float, channel: Channel, bay_colours: Sequence[_BayColours]
) -> list[_Face]:
    """Build one side of a lifting surface. `z_ratio` is its signed half-thickness ratio."""
    outlines = []
    for rib in ribs:
        y, leading_edge_x, hinge_x, trailing_edge_x = rib
        crest_x = 0.7 * leading_edge_x + 0.3 * hinge_x
        crest_z = 0.0 if rib is ribs[-1] else z_ratio * (leading_edge_x - hinge_x)
        outlines.append(
            [
                (leading_edge_x, y, 0),
                (crest_x, y, crest_z),
                (hinge_x, y, 0),
                (trailing_edge_x, y, 0),
            ]
        )
    z_direction = -1 if channel == "aileron" else 1  # of the trailing edge, for a positive control
    faces = []
    for (inner, outer), colours in zip(pairwise(outlines), bay_colours, strict=True):
        for index, colour in enumerate(colours):
            vertices = [inner[index], outer[index], outer[index + 1], inner[index + 1]]
            face = _make_face(vertices, colour)
            if index == _CONTROL_SURFACE_PANEL_INDEX:
                chords = face.vertices[[1, 0], 0] - face.vertices[2:, 0]
                trailing_edge_z = z_direction * np.sin(MAX_DEFLECTION_RAD) * chords
                face.displacements[CHANNELS.index(channel), 2:, 2] = trailing_edge_z
            faces.append(face)
    return faces


def _build_wing() -> list[_Face]:
    ribs = [
        _Rib(y, 0.16 - 0.05 * y, -0.15 + 0.09 * y, -0.27 + 0.15 * y)
        for y in (0.08, 0.24, 0.40, 0.50, 0.55, 0.60, 0.76)
    ]
    ribs.append(_Rib(0.785, 0.09, -0.079, -0.145))
    upper_colours = [
        (RED, band, NAVY if band == WHITE else band)
        for band in (WHITE, WHITE, NAVY, YELLOW, WHITE, RED, RED)
    ]
    dark_bay = (NAVY, WHITE, NAVY)
    light_bay = (WHITE, NAVY, WHITE)
    tip_bay = (RED, RED, RED)
    lower_colours = [dark_bay, light_bay, dark_bay, dark_bay, light_bay, tip_bay, tip_bay]
    return _build_lifting_surface(ribs, 0.09, "aileron", upper_colours, lower_colours)


def _build_tailplane() -> list[_Face]:
    ribs = [
        _Rib(0.02, -0.66, -0.82, -0.89),
        _Rib(0.09, -0.675, -0.82, -0.95),
        _Rib(0.22, -0.705, -0.82, -0.94),
        _Rib(0.31, -0.73, -0.82, -0.925),
    ]
    colours = [(RED, WHITE, NAVY), (RED, WHITE, NAVY), (RED, RED, RED)]
    return _build_lifting_surface(ribs, 0.05, "elevator", colours, colours)


def _build_fin() -> list[_Face]:
    """Build a horizontal surface, then rotate it so that its span is up and its z is right."""
    ribs = [
        _Rib(-0.05, -0.839, -0.84, -1.0),
        _Rib(0.05, -0.838, -0.84, -1.02),
        _Rib(0.051, -0.62, -0.84, -1.02),
        _Rib(0.17, -0.71, -0.84, -0.99),
        _Rib(0.29, -0.78, -0.84, -0.95),
    ]
    colours = [(RED, RED, NAVY), (RED, RED, NAVY), (RED, WHITE, YELLOW), (RED, RED, RED)]
    rotation = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    return [
        _Face(face.vertices @ rotation, face.colour, face.displacements @ rotation)
        for face in _build_lifting_surface(ribs, 0.04, "rudder", colours, colours)
    ]


def _build_landing_gear() -> list[_Face]:
    strut_vertices = [(0.24, 0.05, 0.1), (0.22, 0.2, 0.27), (0.18, 0.2, 0.27), (0.16, 0.05, 0.1)]
    strut = _make_face(strut_vertices, BLACK)
    return [
        strut,
        _flip_winding(strut),
        *_build_loft(_WHEEL_PANT_SECTIONS, RED, _WHEEL_Y_M),
        *_build_loft(_TYRE_SECTIONS, BLACK, _WHEEL_Y_M),
    ]


def _build_fuselage() -> list[_Face]:
    top_to_bottom_colours = [RED, RED, WHITE, WHITE, NAVY, NAVY]
    spinner_colours = [[YELLOW] * _LOFT_SIDE_COUNT] * 2
    cowl_colours = [[RED] * _LOFT_SIDE_COUNT] * 3
    rear_colours = [top_to_bottom_colours + top_to_bottom_colours[::-1]] * 6
    fuselage = _build_loft(_FUSELAGE_SECTIONS, spinner_colours + cowl_colours + rear_colours)
    return fuselage + _build_loft(_CANOPY_SECTIONS, CANOPY_BLUE)
