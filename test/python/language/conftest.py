import pytest
import truchet as tr


@pytest.fixture(autouse=True)
def _strictly_checked():
    """Every kernel here must pass the strict checker, as well as give the right values."""
    with tr.emulate(sms=4, strict=True):
        yield
