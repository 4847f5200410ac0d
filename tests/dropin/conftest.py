import loop_calls
import pytest


@pytest.fixture
def reaches_us(monkeypatch):
    """`reaches_us(function, *arguments)` calls it, and says whether one of our inner loops ran."""
    loop_calls.install(monkeypatch)

    def run(function, *arguments, **keywords):
        before = loop_calls.totals()
        function(*arguments, **keywords)
        return loop_calls.totals() != before

    return run
