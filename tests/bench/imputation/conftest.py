import pytest

from clwfbench.methods.ensemble import holdout


@pytest.fixture
def few_rounds(monkeypatch):
    """Fewer rounds of simulated gaps, for tests that are not about accuracy."""
    monkeypatch.setattr(holdout, "MAX_ROUNDS", holdout.MIN_ROUNDS)
