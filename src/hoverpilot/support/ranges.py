"""Validation of options that are either a number or a range [low, high]."""

from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError


def accept_range(minimum: float, maximum: float) -> PlainValidator:
    """Return a field validator that yields a float or a tuple (low, high), within the limits."""

    def validate(value: Any) -> float | tuple[float, float]:
        number = TypeAdapter(Annotated[float, Field(ge=minimum, le=maximum, allow_inf_nan=False)])
        try:
            if not isinstance(value, list | tuple):
                return float(number.validate_python(value))
            if len(value) == 2:
                low, high = map(number.validate_python, value)
                if low <= high:
                    return low, high
        except ValidationError:
            pass  # The error below covers every cause.
        raise ValueError(
            f"give a number or [low, high] with low <= high, from {minimum:g} to {maximum:g}"
        )

    return PlainValidator(validate)
