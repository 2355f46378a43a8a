import pytest

from rlmf.core.tags import tag
from rlmf.pipeline.config import load_config
from tests.servers import hosting, nli_by_containment, serve

HOME = "{urls: 'https://home.example/v1', api_key_env: KEY}"
ENDPOINTS = {
    "judge": lambda config: config.judge,
    "endpoint": lambda config: config.endpoint,
    "evaluate.rater": lambda config: config.evaluate.rater,
    "rewrite.endpoint": lambda config: config.rewrite.endpoint,
}


@pytest.fixture
def home(tmp_path):
    sections = f"judge: {HOME}\nendpoint: {HOME}\nevaluate: {{rater: {HOME}}}\nrewrite: {{model: m, endpoint: {HOME}}}"
    (tmp_path / "home.yaml").write_text(f"extends: audit\n{sections}")
    return str(tmp_path / "home.yaml")


@pytest.mark.parametrize("section", ENDPOINTS)
@pytest.mark.parametrize(
    ("urls", "key"),
    [
        ("https://HOME.example:443/v2", "KEY"),
        ("https://other.example/v1", None),
        ("http://home.example/v1", None),
        ("https://home.example:8443/v1", None),
        ("https://home.example/v1,https://other.example/v1", None),
    ],
)
def test_a_key_is_inherited_only_by_its_own_origin(home, tmp_path, section, urls, key):
    nested = "".join(f"{name}: {{" for name in section.split(".")) + f"urls: '{urls}'" + "}" * len(section.split("."))
    (tmp_path / "child.yaml").write_text(f"extends: home\n{nested}")
    ways = (
        load_config(home, {f"{section}.urls": urls}),
        load_config(home, {}, [f"{section}.urls={urls}"]),
        load_config(str(tmp_path / "child.yaml")),
    )
    for config in ways:
        keys = {name: of(config).api_key_env for name, of in ENDPOINTS.items()}
        assert keys == dict.fromkeys(ENDPOINTS, "KEY") | {section: key}


def test_a_key_that_is_named_with_the_new_server_or_for_none_is_kept(home, tmp_path):
    other = {"judge.urls": "https://other.example/v1"}
    (tmp_path / "open.yaml").write_text("extends: audit\njudge: {api_key_env: KEY}")
    assert load_config(home, other, ["judge.api_key_env=KEY"]).judge.api_key_env == "KEY"
    assert load_config(str(tmp_path / "open.yaml"), other).judge.api_key_env == "KEY"


def test_a_runs_keys_do_not_go_to_other_servers(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    (tmp_path / "q.csv").write_text("question\nWhere is Cusco?\n")
    model = hosting(lambda _: tag("Peru.", "0.9"))
    with (
        serve(model) as first,
        serve(model) as second,
        serve(nli_by_containment) as one,
        serve(nli_by_containment) as two,
    ):
        keys = "--api-key-env", "KEY", "--set", "judge.api_key_env=KEY"
        servers = "--model", "big", "--base-url", f"{first.url}/v1", "--judge", one.url
        assert (
            cli("run", "audit", *servers, *keys, "--data", tmp_path / "q.csv", "-o", tmp_path / "out").returncode == 0
        )
        done = cli("evaluate", tmp_path / "out", "--base-url", f"{second.url}/v1", "--judge", two.url, "--overwrite")
    assert done.returncode == 0, done.stderr
    sent = [{request.headers.get("Authorization") for request in each.requests} for each in (first, one, second, two)]
    assert sent == [{"Bearer secret"}, {"Bearer secret"}, {None}, {None}]
