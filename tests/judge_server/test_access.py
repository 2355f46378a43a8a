"""Each is a dry run, so nothing listens."""

import sys

import pytest

from judge_server.__main__ import main

BOTH = pytest.mark.parametrize("model", ["some/nli-model", "some/chat-model"])


@pytest.fixture
def dry_run(monkeypatch, capsys):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setenv("KEY", "secret")

    def run(model, *flags):
        monkeypatch.setattr(sys, "argv", ["judge_server", "--model", model, "--dry-run", *flags])
        return main(), "".join(capsys.readouterr())

    return run


@BOTH
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_beyond_loopback_it_needs_a_key_or_the_waiver(dry_run, model, host):
    code, said = dry_run(model, "--host", host)
    assert (code, "--api-key-env" in said, "--no-api-key" in said) == (2, True, True)
    assert dry_run(model, "--host", host, "--api-key-env", "KEY")[0] == 0
    assert dry_run(model, "--host", host, "--no-api-key")[0] == 0


@BOTH
@pytest.mark.parametrize("host", ["127.0.0.2", "::1", "LocalHost"])
def test_loopback_needs_no_key(dry_run, model, host):
    assert dry_run(model, "--host", host)[0] == 0


@pytest.mark.parametrize("flags", [("--", "--host", "0.0.0.0"), ("--hos=0.0.0.0",)])
def test_a_host_that_is_passed_on_to_vllm_needs_a_key_too_and_vllms_own_counts(dry_run, monkeypatch, flags):
    assert dry_run("some/chat-model", *flags)[0] == 2
    assert dry_run("some/chat-model", *flags, "--api-key", "secret")[0] == 0
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    assert dry_run("some/chat-model", *flags)[0] == 0


@BOTH
@pytest.mark.parametrize("flags", [("--api-key-env", "PASTED42"), ("--api-key", "PASTED42"), ("--api-key=PASTED42",)])
def test_a_pasted_key_is_never_printed(dry_run, model, flags):
    _, said = dry_run(model, *flags)
    assert ("--api-key" in said, "PASTED42" in said) == (True, False)
