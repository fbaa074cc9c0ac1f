"""How a converter refuses a setting that it cannot express."""

from collections.abc import Collection


def require(model: object, parameter: str, value: object, supported: Collection[object]) -> None:
    if not any(value == option for option in supported):
        raise ValueError(
            f"Cannot export {type(model).__name__} with {parameter}={value!r}. "
            f"Supported: {', '.join(map(repr, supported))}."
        )
