import json

import pytest

from rlmf.core.tags import tag
from rlmf.hedges.map import load_map
from rlmf.hedges.templates import hedge
from tests.servers import completion, fenced, serve


@pytest.fixture
def build(cli, tmp_path):
    def build(table, *options):
        (tmp_path / "ratings.csv").write_text(table)
        done = cli("hedges", "build", tmp_path / "ratings.csv", "-o", tmp_path / "clinic.json", *options)
        return done, None if done.returncode else load_map(tmp_path / "clinic.json")

    return build


def values(hedge_map):
    return {each.phrase: each.value for each in hedge_map.hedges}


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("phrase,rating\nSuspected,30\nsuspected,40\nSuspected,90\nConfirmed,100\nConfirmed,\n", []),
        ("Our survey\n\nTerm;Probability\nSuspected;0,4\nConfirmed;1\n", []),
        ("hedge,score\nSuspected,40%\nConfirmed,100 %\n", []),
        ("hedge,score\nSuspected,3\nConfirmed,6\n", ["--scale", "1-6"]),
        ("Who, Suspected, Confirmed\nAna, 4.0E+01, 100\nTotal, 40, 100\n", []),
        ("phrase,rating\n\uff53uspected,40\nconfirmed,100\nTotal,140\n", []),
        ("ID,Suspected,Confirmed\n1,30,100\n2,50,n/a\n", []),
        ('{"phrase": "Suspected", "ratings": [0.3, 0.5]}\n{"phrase": "Confirmed", "ratings": [1]}', []),
    ],
)
def test_a_phrase_takes_the_median_of_its_ratings(build, table, options):
    assert values(build(table, *options)[1]) == {"suspected": 0.4, "confirmed": 1}


def test_a_built_map_hedges_with_its_own_phrases_and_warns_of_its_gaps(build):
    done, clinic = build("phrase,rating\nsuspected,40\nthe findings suggest that ...,70\nI believe,90\n")
    text = " ".join(tag("The rib is broken.", confidence) for confidence in ("0.3", "0.7", "0.9"))
    assert hedge(text, hedge_map=clinic, hedge_below=1) == (
        "The rib is broken (suspected). The findings suggest that the rib is broken. The rib is broken, I believe."
    )
    assert clinic.name.startswith("clinic-")
    assert "bins that start at 0.00" in done.stderr


def test_rated_sentences_give_their_hedges(build):
    done, built = build(
        "sentence,rating\nI think it is Lima.,60\nI think it rains.,70\nMaybe Oslo.,30\nIt is Rome.,99\n"
    )
    assert values(built) == {"maybe": 0.3, "…, I think": 0.65}
    assert "Left out 1 for no one hedge found, first at 'It is Rome.'" in done.stderr


def test_a_model_finds_the_hedges_of_another_language_and_cannot_invent_one(build):
    found = {"Es ist wohl Lima.": "wohl", "Es ist Oslo.": "sicher"}

    def respond(request):
        if not request.body:
            return {"data": [{"id": "big"}]}
        return completion(found[fenced(request, "text")] if "<text>" in str(request.body) else "Hello")

    with serve(respond) as server:
        hosted = ["--model", "big", "--base-url", f"{server.url}/v1"]
        _, built = build("sentence,rating\nEs ist wohl Lima.,70\nEs ist Oslo.,95\n", "--language", "de-AT", *hosted)
    assert values(built) == {"wohl": 0.7}
    assert hedge(tag("Die Stadt ist alt.", "0.6"), hedge_map=built) == "Die Stadt ist alt (wohl)."


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("phrase,rating\nmaybe,2\nsurely,5\n", "line 3: with 5 as the highest rating, the scale is unclear"),
        ("phrase,rating\nmaybe,often\n", "line 2: 'often' is no rating"),
        ("phrase,rating\nmaybe,40\nsurely,140\n", "line 3: 140 is outside 0 to 100"),
        ("phrase,colour\nmaybe,red\n", "holds no ratings"),
        ("sentence,rating\nIt is Lima.,90\n", "no hedge was found"),
    ],
)
def test_bad_ratings_are_refused_with_their_place(build, table, message):
    done, _ = build(table)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("name", ["ratings.csv", "notes.json"])
def test_build_does_not_replace_a_file_of_the_users(cli, tmp_path, name):
    (tmp_path / "ratings.csv").write_text("phrase,rating\nmaybe,40\n")
    (tmp_path / "notes.json").write_text('{"title": "notes"}')
    before = (tmp_path / name).read_bytes()
    done = cli("hedges", "build", tmp_path / "ratings.csv", "-o", tmp_path / name)
    assert (done.returncode, (tmp_path / name).read_bytes()) == (2, before)
    assert "--overwrite" in done.stderr


def test_build_replaces_its_own_earlier_map(build):
    build("phrase,rating\nsuspected,40\n")
    assert values(build("phrase,rating\nsuspected,60\n")[1]) == {"suspected": 0.6}


@pytest.mark.parametrize("name", ["map.png", "map.svg", "map.pdf"])
def test_show_replaces_its_own_picture_and_no_other(build, cli, tmp_path, name):
    build("phrase,rating\nsuspected,40\n")
    command = ["hedges", "show", tmp_path / "clinic.json", "-o", tmp_path / name]
    (tmp_path / name).write_bytes(b"a holiday")
    assert (cli(*command).returncode, (tmp_path / name).read_bytes()) == (2, b"a holiday")
    assert cli(*command, "--overwrite").returncode == 0
    assert cli(*command).returncode == 0


def test_a_phrase_cannot_steer_the_terminal(build, cli, tmp_path):
    built, _ = build("phrase,rating\nsus\x1b[2Jpec\x9bted,20\n")
    shown = [cli("hedges", "show", tmp_path / "clinic.json", *options) for options in ([], ["--json"])]
    for done in (built, *shown):
        assert "ted" in done.stdout
        assert not {"\x1b", "\x9b"} & set(done.stdout + done.stderr)


def test_show_prints_each_bin_with_sources_and_credit_and_plots_it(cli, tmp_path):
    done = cli("hedges", "show", "--plot", tmp_path / "map.svg")
    for shown in ("0.00 to 0.05", "0.95 to 1.00", "survey n=", "model-labelled", "Kucharski", "Zoni Nation"):
        assert shown in done.stdout
    assert "wild guess" in (tmp_path / "map.svg").read_text()
    assert json.loads(cli("hedges", "show", "--json").stdout)["format"] == 1
