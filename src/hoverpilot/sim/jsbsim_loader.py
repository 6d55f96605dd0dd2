"""Loading of a JSBSim aircraft without its file and socket I/O.

JSBSim opens the files and sockets that an aircraft's top-level `<output>` and `<input>` elements
name, even when output is disabled. It therefore reads a temporary copy without those elements.
"""

import tempfile
from pathlib import Path
from typing import Any, cast

from lxml import etree

from hoverpilot.errors import HoverpilotError

type JsbsimModel = Any
"""A `jsbsim.FGFDMExec`. The package is optional, so it is imported only when a model is loaded."""

THROTTLE_PROPERTY = "fcs/throttle-cmd-norm"
MAX_CAUSE_LENGTH = 200

_ENGINE_DIRECTORIES = ("Engines", "engines", "Engine", "engine")
_INCLUDE_DIRECTORIES = {
    "engine": _ENGINE_DIRECTORIES,
    "thruster": _ENGINE_DIRECTORIES,
    "system": (".", "Systems", "systems"),
}
"""JSBSim's search path for each element's `file` attribute, relative to the aircraft's directory.
Other elements search that directory only."""


def load_aircraft(path: Path, time_step_s: float) -> JsbsimModel:
    """Load the aircraft definition at `path`, whatever its suffix, and initialize the model.

    Included files are searched for in the directory of `path`, then in JSBSim's own data.
    The aircraft's actuators and filters are discretized for `time_step_s`, and JSBSim does not
    update them when the time step changes.

    Raises:
        HoverpilotError: JSBSim is not installed, or `path` is not an aircraft with a throttle.
    """
    try:
        import jsbsim
    except ImportError as error:
        raise HoverpilotError("JSBSim is not installed; install hoverpilot[jsbsim].") from error
    if not path.is_file():
        raise HoverpilotError(f"There is no file {path}; give --jsbsim the aircraft's XML file.")
    error_messages: list[str] = []
    jsbsim.set_logger(_create_error_logger(error_messages))
    jsbsim.FGJSBBase().debug_lvl = 0
    model = jsbsim.FGFDMExec(None)
    model.set_dt(time_step_s)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # The property `simulation/write-state-file` writes to the output path. Once this directory
        # is deleted, it cannot.
        model.set_output_path(temporary_directory)
        model.set_aircraft_path(temporary_directory)
        copier = _AircraftCopier(path.resolve().parent, Path(temporary_directory))
        try:
            copy_path = copier.copy_aircraft(path)
            if not (model.load_model(copy_path.stem, False) and model.run_ic()):
                cause = " ".join(error_messages) or "it is incomplete"
            elif not model.get_property_manager().hasNode(THROTTLE_PROPERTY):
                cause = f"it has no engine and no property {THROTTLE_PROPERTY}"
            else:
                return model
        except jsbsim.BaseError as error:
            cause = " ".join(error_messages) or str(error)
        except (OSError, ValueError, RuntimeError, etree.XMLSyntaxError) as error:
            cause = str(error)
        finally:
            jsbsim.set_logger(jsbsim.FGLogger())  # The base class discards every message.
    cause = " ".join(copier.restore_source_paths(cause).split())[:MAX_CAUSE_LENGTH]
    raise HoverpilotError(f"JSBSim cannot fly {path} ({cause}); check the file with JSBSim.")


def _create_error_logger(error_messages: list[str]) -> Any:
    """Return a JSBSim logger that appends errors to `error_messages`, and prints nothing."""
    import jsbsim

    class ErrorLogger(jsbsim.FGLogger):
        def set_level(self, level: jsbsim.LogLevel) -> None:
            self._is_error = level in (jsbsim.LogLevel.ERROR, jsbsim.LogLevel.FATAL)
            self._text = ""

        def file_location(self, filename: str, line: int) -> None:
            self._text += f"{filename}, line {line}: "

        def message(self, message: str) -> None:
            self._text += message

        def flush(self) -> None:
            if self._is_error and self._text.strip():
                error_messages.append(self._text)
            self._text = ""

    return ErrorLogger()


class _AircraftCopier:
    """Copies an aircraft, and the files that it includes, to `output_directory`."""

    def __init__(self, aircraft_directory: Path, output_directory: Path) -> None:
        self._aircraft_directory = aircraft_directory
        self._output_directory = output_directory
        self._copy_paths: dict[Path, Path] = {}

    def copy_aircraft(self, path: Path) -> Path:
        """Copy the main file without its I/O elements, and return the path of the copy."""
        root = _parse_xml(path)
        if etree.QName(root).localname != "fdm_config":
            raise ValueError("its root element is not <fdm_config>")
        if root.find("{*}child") is not None:  # JSBSim would load the child with its own I/O.
            raise ValueError("<child> aircraft are not supported")
        # Nested elements of these names connect flight control components, and must stay.
        for element in root.findall("{*}input") + root.findall("{*}output"):
            root.remove(element)
        return self._write_copy(path, root)

    def restore_source_paths(self, message: str) -> str:
        """Replace the paths of copies in a JSBSim error message with their sources' names."""
        for source_path, copy_path in self._copy_paths.items():
            message = message.replace(copy_path.as_posix(), source_path.name)
        return message

    def _write_copy(self, source_path: Path, root: etree._Element) -> Path:
        """Write `root` to a new file, after redirecting its `file` attributes to copies."""
        copy_path = self._output_directory / f"{len(self._copy_paths)}.xml"
        self._copy_paths[source_path] = copy_path
        for element in root.iterfind(".//*[@file]"):
            included_path = self._find_included_file(element)
            if included_path is None:
                continue
            if included_path not in self._copy_paths:
                self._write_copy(included_path, _parse_xml(included_path))
            element.set("file", self._copy_paths[included_path].as_posix())
        # Blank lines replace the prolog, so that JSBSim's line numbers apply to the source.
        padding = b"\n" * (cast(int, root.sourceline) - 1)
        copy_path.write_bytes(padding + etree.tostring(root, encoding="utf-8"))
        return copy_path

    def _find_included_file(self, element: etree._Element) -> Path | None:
        """Return the file that `element` includes, or None if the aircraft does not supply it."""
        file_name = element.get("file", "")
        if not file_name.endswith(".xml"):
            file_name += ".xml"
        for directory in _INCLUDE_DIRECTORIES.get(etree.QName(element).localname, (".",)):
            candidate = self._aircraft_directory / directory / file_name
            if candidate.is_file():
                return candidate.resolve()
        return None


def _parse_xml(path: Path) -> etree._Element:
    """Return the root element of the file at `path`. External entities are not loaded."""
    return etree.fromstring(path.read_bytes(), base_url=path.name)
