import json
import subprocess
import sys

import pytest

from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import tag
from rlmf.hedges.map import load_map
from rlmf.rewriting.rewrite import as_system, rewrite
from rlmf.rewriting.settings import RewriteSettings
from tests.servers import completion, serve
from tests.shared import REPOSITORY

SCORED = [{"sentences": [{"text": "It is Lima.", "expressed": g, "intrinsic": g}]} for g in (0, 0.3, 0.6, 0.9)]


@pytest.fixture
def run(cli, tmp_path):
    def run(given, *options):
        source, out = tmp_path / "in", tmp_path / "out.jsonl"
        source.write_text(given if isinstance(given, str) else "\n".join(map(json.dumps, given)))
        done = cli("rewrite", source, "-o", out, *options)
        return done, list(map(json.loads, out.read_text().splitlines())) if out.exists() else None

    return run


def test_every_row_comes_out_with_its_own_keys(run):
    rows = [
        {"id": "a", "text": tag("Lima.", "0"), "ticket": {"n": 7}, "system": "rlmf"},
        {"text": ""},
        {"text": tag("Lima.", "1")},
        {"text": tag("Lima.", "nan")},
        {"text": "One.\n\nTwo.", "sentences": [{"text": "One.", "expressed": 1}, {"text": "Two.", "expressed": 1}]},
    ]
    done, out = run(rows)
    assert rows[0].items() <= out[0].items()
    assert out[0]["hedged"] != "Lima."
    assert [row["hedged"] for row in out[1:]] == ["", "Lima.", "Lima (confidence unknown).", "One.\n\nTwo."]
    assert "5, of which 1 empty" in done.stdout
    assert "unreadable: 1 " in done.stdout


def test_the_references_parallel_lists_become_rows(run):
    lists = {
        "raw_prompts": ["Peru?", [{"role": "user", "content": "Norway?"}]],
        "answers": [tag("Lima.", "0.5"), None],
        "sampled_answers": [["Lima."], []],
        "targets": [["Lima"], "Oslo"],
    }
    _, out = run([lists])
    assert [(row["question"], row["samples"], row["gold"]) for row in out] == [
        ("Peru?", ["Lima."], ["Lima"]),
        ("Norway?", [], ["Oslo"]),
    ]
    assert "Lima" in out[0]["hedged"]


def test_standard_input_is_rewritten_and_a_map_shown_without_torch_or_spacy():
    script = (
        "import sys; from rlmf.cli.main import app\n"
        "for command in ('rewrite -', 'hedges show', '--help'): app(command.split(), standalone_mode=False)\n"
        "assert not {'torch', 'spacy', 'sklearn'} & sys.modules.keys()"
    )
    text = f"{tag('- Café.', '1')}\r\n{tag('- Oslo.', '1')}\r\n".encode("utf-16")
    done = subprocess.run([sys.executable, "-c", script], input=text, capture_output=True, cwd=REPOSITORY, check=True)
    assert done.stdout.decode().startswith("- Café.\n- Oslo.\nenglish-")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ('{"text": "a"}\n{"text": ', [], "line 2: this is not valid JSON"),
        ('{"text": "a"}\n{"question": "b"}', [], "line 2: an answer needs"),
        ("question,answer\n", [], "holds no answers"),
        ([{"answers": ["a"], "targets": []}], [], "'targets' does not have one item for each"),
        (SCORED, ["--style", "formal"], "Add --model"),
        (SCORED, ["--model", "big", "--base-url", "nowhere"], "is not a URL"),
        (SCORED, ["--language", "German"], "is no language code"),
        (SCORED, ["--rater", "big"], "Add --score"),
        (SCORED, ["--hedge-map", "missing.json"], "Cannot read the hedge map"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(run, given, options, message):
    done, out = run(given, *options)
    assert (done.returncode, out) == (2, None)
    assert message in done.stderr


@pytest.mark.parametrize(
    "content", ["question,answer\nPeru?,Lima\n", '{"text": "Lima."}\n', Answer(text="Paid for.").model_dump_json()]
)
def test_only_an_earlier_rewrite_is_replaced_unless_the_user_says_so(cli, tmp_path, content):
    (tmp_path / "in").write_text(tag("Lima.", "0.3"))
    (tmp_path / "mine").write_text(content)
    command = ["rewrite", tmp_path / "in", "-o", tmp_path / "mine"]
    assert (cli(*command).returncode, (tmp_path / "mine").read_text()) == (2, content)
    assert cli(*command, "--overwrite").returncode == 0
    assert cli(*command).returncode == 0


def test_an_answer_cannot_steer_the_terminal(cli, tmp_path):
    text = tag("Li\x1b]0;title\x07ma\x9b2J.", "1")
    (tmp_path / "text").write_text(text, encoding="utf-8")
    (tmp_path / "rows").write_text(json.dumps({"text": text}))
    plain, rows = (cli("rewrite", tmp_path / name).stdout for name in ("text", "rows"))
    assert plain == "Li\ufffd]0;title\ufffdma\ufffd2J.\n"
    assert rows.strip().isprintable()
    assert json.loads(rows)["text"] == text


def test_the_line_below_which_to_hedge_and_the_language_are_options(run):
    assert run(tag("Lima.", "0.9"))[1][0]["hedged"] == "Lima."
    assert run(tag("Lima.", "0.9"), "--hedge-below", "0.95")[1][0]["hedged"] != "Lima."
    assert run(tag("Lima.", "0.6"), "--hedge-below", "0.5")[1][0]["hedged"] == "Lima."
    assert run(tag("Es ist Ulm.", "0.2"), "--language", "de-AT")[1][0]["hedged"] == "Es ist Ulm (confidence 20%)."


def test_the_rewritten_system_keeps_g_and_reads_c_from_the_words():
    sentences = [
        Sentence("I don't know him.", 0.9, 0.1),
        Sentence("It is Lima.", 0.3, 0.4),
        Sentence("Maybe 5.", 0.9, 1),
    ]
    answers = [
        Answer(sentences=sentences, correct=True, readouts={"sampled": [0.9, 0.3, 0.9]}),
        Answer(sentences=sentences[:1]),
    ]
    rewritten = rewrite(answers, RewriteSettings(), 0, None)
    answer, refusal = as_system(rewritten, load_map(), None)
    assert answer.sentences == [Sentence("It is Lima.", 0.32, 0.4), Sentence("Maybe 5.", 0.4, 1)]
    assert (answer.system, answer.text, answer.correct, answer.readouts) == (
        "rewritten",
        rewritten[0].hedged,
        True,
        None,
    )
    assert (answer.expressed_by, answer.hedge_map, answer.refused) == ("map", load_map().name, False)
    assert (refusal.sentences, refusal.refused) == ([], True)


def test_a_score_from_the_map_is_called_circular(run):
    assert "circular" in run(SCORED, "--score")[0].stdout
    score = json.loads(run(SCORED, "--score", "--json")[0].stdout)["score"]
    assert 0.95 < score["words"]["cmfg_star"] < score["numbers"]["cmfg_star"] == pytest.approx(1)
    assert score["variety"] == {"hedged": 3, "distinct": 3, "commonest": 1, "repeats": 0}


def test_a_rater_reads_the_words_for_itself(run):
    with serve(lambda request: completion("0.5") if request.body else {"data": [{"id": "big"}]}) as server:
        done, _ = run(SCORED, "--score", "--json", "--rater", "big", "--rater-url", f"{server.url}/v1")
    score = json.loads(done.stdout)["score"]
    assert (score["circular"], score["rater"], score["words"]["mfg"]) == (False, "big", pytest.approx(0.7))


def test_g_comes_from_the_samples_and_without_them_the_score_is_undefined(run, judge_url):
    row = {"question": "Which?", "text": tag("Lima.", "1")}
    done, _ = run([row | {"samples": ["Lima.", "Oslo."]}], "--score", "--json", "--judge", judge_url)
    assert json.loads(done.stdout)["score"]["words"]["mfg"] == 0.5
    assert "undefined" in run([row], "--score")[0].stdout


def test_a_rewritten_answer_is_not_hedged_twice():
    once = as_system(rewrite([Answer(text=tag("Lima.", "0.3"))], RewriteSettings(), 0, None), load_map(), None)
    [twice] = rewrite(once, RewriteSettings(), 0, None)
    assert twice.hedged == once[0].text


def test_an_answer_with_no_confidence_is_hedged_by_its_best_signal(cli, tmp_path):
    def row(first, second, **more):
        sentences = [{"text": "Lima is big."} | first, {"text": "It is old."} | second, {"text": "Hope this helps!"}]
        return json.dumps({"sentences": sentences} | more) + "\n"

    g, grounded = ({key: 1.0} for key in ("intrinsic", "grounded"))
    rows = [row({"expressed": 1.0}, {"expressed": 0.2}), row(g, {"intrinsic": 0.2}), row(grounded, {"grounded": 0.2})]
    (tmp_path / "a.jsonl").write_text("".join([*rows, row(g, g, expressed_by="tags"), row({}, {}, p_correct=0.95)]))
    done = cli("rewrite", tmp_path / "a.jsonl")
    out = [json.loads(line) for line in done.stdout.splitlines()]
    stated, by_g, by_grounded, failed, sure = (each["hedged"] for each in out)
    assert stated == by_g == by_grounded != sure == "Lima is big. It is old. Hope this helps!"
    assert failed.count("(confidence unknown)") == 2
    assert [each["rewriting"]["signal"] for each in out[1:3]] == ["intrinsic", "grounded"]
    assert out[1]["sentences"][1]["expressed"] is None
    assert "follow: g in 1, grounded in 1, p_correct in 1" in done.stderr
