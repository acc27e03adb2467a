"""Fails a test that launched a faulty kernel, or one that could not be judged.

PYTEST_DONT_REWRITE: the hook that registers this module has imported it already.
"""

import os
from collections.abc import Generator
from types import ModuleType

import pytest

from . import driver


def register(_: ModuleType) -> None:
    plugins = [name for name in os.environ.get("PYTEST_PLUGINS", "").split(",") if name]
    if os.environ.get("TRUCHET_STAND_IN_CHECK") and __name__ not in plugins:
        os.environ["PYTEST_PLUGINS"] = ",".join([*plugins, __name__])


def _judge(item: pytest.Item, phase: str) -> Generator[None, object, object]:
    driver.take_findings()  # No test is to blame for what ran while they were collected.
    try:
        result = yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        _fail_on_errors()
        raise
    except BaseException:
        # The test's own failure is shown, and the findings may explain it.
        item.add_report_section(phase, "truchet", _list_errors())
        raise
    _fail_on_errors()
    return result


def _list_errors() -> str:
    findings = driver.take_findings()
    texts = (finding["text"].rstrip() for finding in findings if finding["severity"] == "error")
    return "\n".join(dict.fromkeys(texts))


def _fail_on_errors() -> None:
    if errors := _list_errors():
        pytest.fail(errors, pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _judge(item, "setup"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _judge(item, "call"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    return (yield from _judge(item, "teardown"))
