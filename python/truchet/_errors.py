"""The exceptions that Truchet raises besides Python's own."""


class CompileError(Exception):
    """A kernel cannot be compiled. The text is the finished FILE:LINE:COL message."""

    __module__ = "truchet"


class CheckError(Exception):
    """The emulator found a fault in a kernel. The text is its report."""

    __module__ = "truchet"
