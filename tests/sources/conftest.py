import pytest

from ckptscope.sources.remote import failures


@pytest.fixture(autouse=True)
def direct_and_impatient(monkeypatch):
    """No proxy stands between a test and its server, and retries do not wait."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(failures, "RETRY_PAUSES_SECONDS", (0, 0))
