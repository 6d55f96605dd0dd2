"""The moving scene: the airplane, its shadow, its trail and its setpoint.

All points are in the scene frame, which `camera` defines.
"""

import numpy as np
from PIL import Image, ImageDraw

from hoverpilot.scene.airplane_mesh import PROPELLER_RADIUS_M, PROPELLER_X_M, build_airplane_mesh
from hoverpilot.scene.background import make_circle
from hoverpilot.scene.camera import Camera, draw_clipped_path
from hoverpilot.scene.canvas import Canvas, Points

_SUN_DIRECTION = np.array([-0.42, 0.36, 0.83])
"""Toward the light that casts the shadow."""
_SHADOW_COLOUR = (16, 44, 24)
_SHADOW_ALPHA = 120

_LIGHT_DIRECTION = np.array([-0.88, 0.25, 0.4])
"""Toward the light that shades the airplane."""
_AMBIENT_INTENSITY = 0.62
_DIFFUSE_INTENSITY = 0.42
_HIGHLIGHT_BRIGHTNESS = 46
_HIGHLIGHT_EXPONENT = 12
_NORMAL_EPSILON = 1e-12

_ROUTE_COLOUR = (255, 255, 255, 200)
_SETPOINT_COLOUR = (255, 255, 255)
_DASH_COLOUR = (255, 255, 255, 170)
_DASH_COUNT = 12
_TRAIL_COLOUR = (255, 214, 60)
_TRAIL_SEGMENT_STEPS = 20

_PROPELLER_DISC_COLOUR = (40, 44, 56, 50)
_PROPELLER_BLADE_COLOUR = (30, 32, 40, 150)
_PROPELLER_VERTEX_COUNT = 24
_PROPELLER_BLADE_VERTEX_COUNT = 4
_PROPELLER_VERTICES_PER_S = 125


def draw_shadow(canvas: Canvas, camera: Camera, vertices: Points) -> None:
    """Draw the ground shadow of `vertices` (face, 4, 3), through a mask so that it is uniform."""
    ground_vertices = vertices - vertices[..., 2:] * _SUN_DIRECTION / _SUN_DIRECTION[2]
    polygons_px = (camera.project_points(ground_vertices) * canvas.scale).clip(0, canvas.image.size)
    top_left_px = polygons_px.min(axis=(0, 1)).astype(int)
    mask_size_px = (polygons_px.max(axis=(0, 1)) - top_left_px + 2).astype(int)
    mask = Image.new("L", tuple(mask_size_px))
    mask_draw = ImageDraw.Draw(mask)
    for polygon in (polygons_px - top_left_px).reshape(len(polygons_px), -1).tolist():
        mask_draw.polygon(polygon, _SHADOW_ALPHA)
    canvas.image.paste(_SHADOW_COLOUR, tuple(top_left_px), mask)


def draw_setpoint(canvas: Canvas, camera: Camera, setpoint: Points, route: Points) -> None:
    """Draw `route` (count, 3), and the position `setpoint` on a dashed line from the ground."""
    draw_clipped_path(canvas, camera, route, _ROUTE_COLOUR, width=1.5)
    if camera.is_in_front(setpoint):
        dash_ends = np.linspace(setpoint * (1, 1, 0), setpoint, 2 * _DASH_COUNT)
        for dash in camera.project_points(dash_ends).reshape(_DASH_COUNT, 2, 2):
            canvas.draw_line(dash, _DASH_COLOUR)
        canvas.draw_circle(camera.project_points(setpoint), radius=6, outline=_SETPOINT_COLOUR)


def draw_trail(canvas: Canvas, camera: Camera, trail: Points, fade_steps: int) -> None:
    """Draw `trail` (count, 3), oldest first. It is transparent at an age of `fade_steps`."""
    newest_first = trail[::-1]
    for age_steps in range(0, len(trail) - 1, _TRAIL_SEGMENT_STEPS):
        opacity = 1 - age_steps / fade_steps
        segment = newest_first[age_steps : age_steps + _TRAIL_SEGMENT_STEPS + 1]
        colour = (*_TRAIL_COLOUR, round(255 * opacity))
        draw_clipped_path(canvas, camera, segment, colour, width=1 + 2 * opacity)


def draw_propeller(
    canvas: Canvas, camera: Camera, position: Points, body_axes: Points, time_s: float
) -> None:
    """Draw a translucent disc and two blades. The rows of `compute_body_axes` are forward, right,
    down."""
    hub = position + PROPELLER_X_M * body_axes[0]
    rim = hub + make_circle(PROPELLER_RADIUS_M, _PROPELLER_VERTEX_COUNT)[:-1, :2] @ body_axes[1:]
    canvas.draw_polygon(camera.project_points(rim), _PROPELLER_DISC_COLOUR)
    rim = np.roll(rim, round(time_s * _PROPELLER_VERTICES_PER_S), axis=0)
    for start_index in (0, _PROPELLER_VERTEX_COUNT // 2):
        blade_tip = rim[start_index : start_index + _PROPELLER_BLADE_VERTEX_COUNT]
        canvas.draw_polygon(camera.project_points([hub, *blade_tip]), _PROPELLER_BLADE_COLOUR)


def draw_airplane(canvas: Canvas, camera: Camera, vertices: Points, camera_body_y: float) -> None:
    """Draw the mesh at `vertices` (face, 4, 3) by the painter's algorithm, culling back faces.

    `camera_body_y` is positive if the camera is on the side of the right wing.
    """
    mesh = build_airplane_mesh()
    normals = np.cross(vertices[:, 2] - vertices[:, 0], vertices[:, 3] - vertices[:, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + _NORMAL_EPSILON
    view_vectors = vertices.mean(axis=1) - camera
    distances_m = np.linalg.norm(view_vectors, axis=1)
    draw_order = np.lexsort((-distances_m, mesh.sides * np.sign(camera_body_y)))
    is_front_facing = (normals * view_vectors).sum(axis=1) < 0
    draw_order = draw_order[is_front_facing[draw_order]]
    illumination = (normals[draw_order] @ _LIGHT_DIRECTION).clip(0)[:, None]
    colours = mesh.colours[draw_order] * (_AMBIENT_INTENSITY + _DIFFUSE_INTENSITY * illumination)
    colours += _HIGHLIGHT_BRIGHTNESS * illumination**_HIGHLIGHT_EXPONENT
    canvas.draw_polygons(camera.project_points(vertices[draw_order]), colours.clip(0, 255))
