"""Standard output and error streams that tolerate any character and a closed pipe."""

import errno
import io
import os
import sys
from collections.abc import Buffer

_CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL, errno.EBADF)  # Windows reports EINVAL.


class _BrokenPipeTolerantFile(io.FileIO):
    """Discards output after the reader has exited, so that the command still writes its files."""

    def write(self, data: Buffer) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _CLOSED_PIPE_ERRNOS:
                raise
            return memoryview(data).nbytes


def configure_standard_streams() -> None:
    """Configure `sys.stdout` and `sys.stderr` for a command.

    A stream redirected to a pipe or file becomes line-buffered UTF-8, so that any path can be
    printed unchanged. Characters that a stream cannot encode are escaped.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            # This also occupies the descriptor, which the next opened file would otherwise get.
            stream = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
        elif stream is getattr(sys, f"__{name}__") and not stream.isatty():
            raw_file = _BrokenPipeTolerantFile(stream.fileno(), "w", closefd=False)
            stream = io.TextIOWrapper(io.BufferedWriter(raw_file), "utf-8", line_buffering=True)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
