"""Recognizes an attempt to index a PyTorch or NumPy array by a run-time value.

The library's own error, such as "Could not infer dtype of Scalar", names no cause and no cure.
"""

import ast
import inspect
import linecache
from types import FrameType, TracebackType

from truchet._language.context import Value

_LIBRARIES = ("numpy", "torch")


def _look_up(node: ast.AST, frame: FrameType) -> object:
    """The value of a dotted name, or None. It runs none of the author's code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_look_up(node.value, frame), node.attr, None)
    return None


def _find_subscript(link: TracebackType) -> ast.Subscript | None:
    """The expression that raised, if it is one."""
    frame = link.tb_frame
    place = list(frame.f_code.co_positions())[link.tb_lasti // 2]
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return None
    subscripts = (node for node in ast.walk(tree) if isinstance(node, ast.Subscript))
    return next(
        (
            n
            for n in subscripts
            if (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) == place
        ),
        None,
    )


def explain_subscript(link: TracebackType) -> str | None:
    """The message, if that is what failed in the author's innermost frame."""
    subscript, frame = _find_subscript(link), link.tb_frame
    if subscript is None:
        return None
    array = _look_up(subscript.value, frame)
    libraries = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
    is_run_time = any(isinstance(_look_up(it, frame), Value) for it in ast.walk(subscript.slice))
    if not is_run_time or libraries.isdisjoint(_LIBRARIES):
        return None
    return (
        f"'{ast.unparse(subscript.value)}' is no argument of the kernel, so a run-time value "
        "cannot index it; pass it as one, or for a mask or a score function pass it in "
        "aux_tensors and read sequence.aux_tensors"
    )
