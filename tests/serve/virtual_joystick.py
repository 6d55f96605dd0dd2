"""SDL's virtual joystick, which is visible only in the process that attaches it."""

import ctypes
from pathlib import Path

import pygame

_LIBRARY_PATTERNS = ("../pygame_ce.libs/libSDL2-2*", ".dylibs/libSDL2-2*", "SDL2.dll")
_MAX_AXIS_VALUE = 32767


def load_sdl_library():
    """Return the copy of SDL that is bundled with pygame's wheel, or None."""
    package_directory = Path(pygame.__file__).parent
    for pattern in _LIBRARY_PATTERNS:
        for path in package_directory.glob(pattern):
            return ctypes.CDLL(str(path))
    return None


class VirtualJoystick:
    """Each `device_type`, an `SDL_JoystickType`, has its own name and GUID."""

    def __init__(self, axis_count, device_type=0):
        self._sdl = load_sdl_library()
        self._sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
        device_index = self._sdl.SDL_JoystickAttachVirtual(device_type, axis_count, 0, 0)
        self._handle = ctypes.c_void_p(self._sdl.SDL_JoystickOpen(device_index))
        self._instance_id = self._sdl.SDL_JoystickInstanceID(self._handle)
        self.guid = pygame.joystick.Joystick(device_index).get_guid()

    def set_axis(self, axis_index, value):
        raw_value = ctypes.c_int16(round(_MAX_AXIS_VALUE * value))
        self._sdl.SDL_JoystickSetVirtualAxis(self._handle, axis_index, raw_value)

    def disconnect(self):
        for device_index in range(pygame.joystick.get_count()):
            if self._sdl.SDL_JoystickGetDeviceInstanceID(device_index) == self._instance_id:
                self._sdl.SDL_JoystickDetachVirtual(device_index)
                return
