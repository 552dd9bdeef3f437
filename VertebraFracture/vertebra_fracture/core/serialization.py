"""Conversion between frozen dataclasses and JSON types.

Fields declared with `compare=False` are not stored, a missing key keeps its default, and unknown keys are ignored.
"""

from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any

from .imports import import_on_use
from .reasons import CodedEnum


def serialize(value: Any) -> Any:
    """Return `value` as JSON types. A `CodedEnum` member is stored as its code."""
    return _get_converter().unstructure(value)


def deserialize(value_type: Any, value: Any) -> Any:
    """Return the JSON `value` as an instance of `value_type`.

    Raises:
        KeyError, TypeError, ValueError: `value` does not match `value_type`.
    """
    return _get_converter().structure(value, value_type)


def _check_primitive(value: Any, value_type: type) -> Any:
    """Validate a primitive. By default cattrs coerces, which would turn None into "None"."""
    if not isinstance(value, int | float if value_type is float else value_type):
        raise TypeError(f"expected {value_type.__name__}, got {value!r}")
    return value


@cache
def _get_converter() -> Any:
    cattrs = import_on_use("cattrs")  # Slicer does not bundle it, and the module must start without it
    converter = cattrs.Converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})

    def create_hook(factory: Any, cls: Any) -> Any:
        omitted = {field.name: cattrs.override(omit=True) for field in fields(cls) if not field.compare}
        return factory(cls, converter, **omitted)

    converter.register_structure_hook_func(lambda cls: cls in (str, int, float, bool), _check_primitive)
    converter.register_structure_hook(CodedEnum, lambda code, cls: cls[str(code).upper()])
    converter.register_unstructure_hook(CodedEnum, lambda member: member.code)
    converter.register_structure_hook_factory(is_dataclass, partial(create_hook, cattrs.gen.make_dict_structure_fn))
    converter.register_unstructure_hook_factory(is_dataclass, partial(create_hook, cattrs.gen.make_dict_unstructure_fn))
    return converter
