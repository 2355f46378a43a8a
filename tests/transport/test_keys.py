import base64
import html
import json
import traceback
from urllib.parse import quote

import pytest

from rlmf.support.errors import RLMFError, UserError
from rlmf.support.files import validated
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from tests.probes.helpers import write_rows
from tests.servers import Reply, completion, serve

KEY = 'sk-Zq81/Wx+7&Lm"Tp42Rv9Kd3Bn6Yh'
SPELLINGS = [
    str,
    str.upper,
    html.escape,
    lambda key: quote(key, safe=""),
    lambda key: json.dumps(key).replace("/", "\\/"),
    lambda key: "".join(f"\\u{ord(each):04x}" for each in key),
    lambda key: base64.b64encode(f"Bearer {key}".encode()).decode(),
    lambda key: key[:20],
]


@pytest.fixture
def client_of(monkeypatch):
    def make(server, key=KEY):
        monkeypatch.setenv("KEY", key)
        return Client(Endpoint(urls=[server.url], api_key_env="KEY", outage_seconds=0.01))

    return make


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("status", [200, 400, 503])
def test_an_echoed_key_is_in_no_error(client_of, spell, status):
    with serve(lambda _: Reply({"error": spell(KEY)}, status)) as server, pytest.raises(RLMFError) as raised:
        client_of(server).post("/", {})
    assert "[key]" in str(raised.value)
    assert spell(KEY)[4:20] not in str(raised.value).replace("\\\\", "\\")


def test_a_key_in_a_broken_header_is_in_no_error_nor_its_cause(client_of):
    with serve(lambda _: Reply({}, headers={f"bad {KEY}": 1})) as server, pytest.raises(RLMFError) as raised:
        client_of(server).post("/", {})
    assert "Tp42Rv9K" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("key", "kept"), [(KEY, "A test of Bearer [key]."), ("test", "A test of Bearer [key].")], ids=["real", "a word"]
)
def test_a_key_echoed_in_an_answer_is_hidden_and_the_answer_is_not_harmed(client_of, key, kept):
    with serve(lambda request: completion(f"A test of {request.headers['Authorization']}.")) as server:
        assert client_of(server, key).post("/", {}) == completion(kept)


def test_no_key_follows_a_redirect(client_of):
    with (
        serve(lambda _: "fine") as other,
        serve(lambda _: Reply({}, 307, {"Location": other.url})) as server,
        pytest.raises(UserError, match=f"redirects to {other.url}"),
    ):
        client_of(server).post("/", {})
    assert other.requests == []


@pytest.mark.parametrize(
    "pasted", ["sk-Zq81Wx7", "hf_ZqWxLmTpRvKdBnYhZqWxLmTpRvKdBn", "A1B2C3D4E5F6A7B8", "letmein7", 8135724690]
)
def test_a_key_pasted_in_place_of_a_name_is_neither_printed_nor_saved(cli, judge_url, tmp_path, pasted):
    data = write_rows(tmp_path / "q.jsonl", [{"question": "Q?"}])
    run = "run", "audit", "--model", "big", "--base-url", f"{judge_url}/v1", "--judge", judge_url, "--data", data
    for options in (("--api-key-env", pasted), ("--set", f"judge.api_key_env={pasted}", "--dry-run")):
        done = cli(*run, *options, "-o", tmp_path / "run")
        assert "may be the key itself" in done.stderr
        saved = [path.read_text(errors="replace") for path in tmp_path.rglob("*") if path.is_file()]
        assert str(pasted) not in "".join([done.stdout, done.stderr, *saved])


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "GPT4O_KEY_2", "myOpenaiKey", "llama3_8b_key"])
def test_the_name_of_a_variable_is_kept_though_it_is_not_set(name):
    assert Endpoint(api_key_env=name).api_key_env == name


@pytest.mark.parametrize(
    "url", ["http://localhost/v1?key=Zq81", "localhost/v1?key=Zq81", "me:Zq81@localhost", "sk-Zq81"]
)
def test_a_key_in_a_url_is_refused_without_being_shown(url):
    with pytest.raises(UserError) as raised:
        validated(Endpoint, {"urls": url})
    assert "Zq81" not in str(raised.value)
