"""Record classes: typed state that is stored in NumPy structured arrays.

A record class only declares fields. `build_record_dtype` converts it to a dtype, and compiled
functions receive an element of an array of that dtype, whose fields they access as attributes.
The class therefore documents the state and lets mypy check the compiled functions.
"""

from typing import Annotated, Any, Protocol, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

type Records = NDArray[np.void]
"""A structured array with one element per aircraft."""

_SCALAR_DTYPES = {float: np.float64, complex: np.complex128, int: np.int64, bool: np.bool_}


class Array[Element](Protocol):
    """An array in compiled code. A field gives its shape too: `Annotated[Array[float], 5, 8]`."""

    def __getitem__(self, index: Any) -> Element: ...

    def __setitem__(self, index: Any, value: Element) -> None: ...

    def __len__(self) -> int: ...


def build_record_dtype(record_class: type) -> np.dtype[np.void]:
    """Return the structured dtype whose fields are the annotations of `record_class`.

    A field is a `float`, `complex`, `int` or `bool`, another record class, or an `Array` of these.
    """
    fields = []
    for name, annotation in get_type_hints(record_class, include_extras=True).items():
        element_type = annotation
        shape: list[int] = []
        if get_origin(annotation) is Annotated:
            array_type, *shape = get_args(annotation)
            (element_type,) = get_args(array_type)
        element_dtype = _SCALAR_DTYPES.get(element_type) or build_record_dtype(element_type)
        if shape and element_type is bool:  # Numba rejects a boolean array inside a record
            element_dtype = np.uint8
        fields.append((name, element_dtype, tuple(shape)))
    return np.dtype(fields, align=True)


def flatten_records(records: Records) -> dict[str, NDArray[Any]]:
    """Return a view of each numeric field of `records`, keyed by its dotted path."""
    views: dict[str, NDArray[Any]] = {}
    for name in records.dtype.names or ():
        field = records[name]
        if field.dtype.names:
            views |= {f"{name}.{path}": view for path, view in flatten_records(field).items()}
        else:
            views[name] = field
    return views
