"""Makes Triton and Gluon compile for the emulator, and describes their launches to it."""

from collections.abc import Callable
from types import ModuleType

from .. import driver
from ..callers import find_user_line
from ..patching import wrap
from . import autotuning, compilation, cublas, launches


def adapt(_: ModuleType) -> None:
    compilation.adapt()
    launches.adapt()
    autotuning.adapt()
    cublas.adapt()


def adapt_interpreter(interpreter: ModuleType) -> None:
    @wrap(interpreter.GridExecutor, "__call__")
    def interpret(original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        message = "Triton's interpreter runs this kernel, so there is no PTX to judge"
        driver.report_not_judged(message, "unset TRITON_INTERPRET", *find_user_line())
        return original(*args, **kwargs)
