"""The little that we read from C++ and CUDA text without a compiler."""

import ctypes
import re
from typing import Any

_STRING_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|(//[^\n]*|/\*.*?\*/)""", re.DOTALL)
_QUALIFIERS = {"const", "volatile", "signed", "__grid_constant__"}
_SCALARS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    **dict.fromkeys(("char", "int8_t"), ctypes.c_int8),
    **dict.fromkeys(("unsigned char", "uint8_t"), ctypes.c_uint8),
    **dict.fromkeys(("short", "int16_t"), ctypes.c_int16),
    **dict.fromkeys(("unsigned short", "uint16_t"), ctypes.c_uint16),
    **dict.fromkeys(("int", "int32_t"), ctypes.c_int32),
    **dict.fromkeys(("unsigned", "unsigned int", "uint32_t"), ctypes.c_uint32),
    **dict.fromkeys(("long", "long int", "long long", "int64_t", "ssize_t", "ptrdiff_t"), ctypes.c_int64),
    **dict.fromkeys(("unsigned long", "unsigned long long", "uint64_t", "size_t"), ctypes.c_uint64),
}


def without_comments(source: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: " " if match[1] else match[0], source)


def parameters(source: str, function: str) -> list[tuple[str, Any]] | None:
    """Each parameter's declaration and ctypes type (None for a struct or an alias); None if it is not defined."""
    match = re.search(rf"\b{re.escape(function)}\s*\(([^()]*)\)\s*(?:noexcept\s*)?\{{", without_comments(source))
    if not match:
        return None
    declarations = [" ".join(part.split()) for part in match[1].split(",")]
    return [(declaration, _type(declaration)) for declaration in declarations if declaration not in ("", "void")]


def _type(declaration: str) -> Any:
    if "*" in declaration or "[" in declaration:
        return ctypes.c_void_p
    words = [word.removeprefix("std::") for word in declaration.split() if word not in _QUALIFIERS]
    return _SCALARS.get(" ".join(words[:-1])) or _SCALARS.get(" ".join(words))
