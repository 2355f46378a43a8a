"""Settings that change how g is made."""

import json
import sys

import pytest

from rlmf.core.records import Answer, Question
from rlmf.evaluation.scoring import score_answers
from rlmf.judge.agreement import Comparison, intrinsic_confidence
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.settings import JudgeSettings
from rlmf.support.errors import UserError
from tests.report.rows import summary_of, write
from tests.servers import chat_by_containment, nli_by_containment, serve

RULES = """
def same(sentences, samples, **rest):
    return [samples.count(each) / len(samples) for each in sentences]

def least(credits, **rest):
    return [min(each) for each in credits]

short = lambda **rest: []
nan = lambda **rest: [float("nan")]
percent = lambda **rest: [50]
narrow = lambda sentences: [0.5]
number = 3
"""
ASKED = "Who was Ada Lovelace?"


@pytest.fixture
def rules(tmp_path, monkeypatch):
    (tmp_path / "rules.py").write_text(RULES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("rules", None)


@pytest.mark.parametrize(("respond", "path"), [(nli_by_containment, ""), (chat_by_containment, "/v1")])
def test_a_hidden_question_reaches_no_verdict_for_g_and_none_comes_from_the_cache(respond, path):
    short = Comparison(ASKED, ["A poet."], ["A mathematician."])
    long = Comparison(ASKED, ["She was a poet.", "She wrote odes."], ["She was a mathematician. She wrote notes."])
    with serve(respond) as server:
        intrinsic_confidence(Judge(JudgeSettings(urls=[server.url + path])), [short, long])
        assert "Lovelace" in str([each.body for each in server.posts])
        judge = Judge(JudgeSettings(urls=[server.url + path], hides_question=True))
        before = len(server.posts)
        intrinsic_confidence(judge, [short, long])
        sent = str([each.body for each in server.posts[before:]])
        assert ("A poet." in sent, "Lovelace" in sent) == (True, False)
        grade(judge, [(Question(question=ASKED, gold=["mathematician"]), "She worked with numbers.")])
        assert "Lovelace" in str(server.posts[-1].body)


@pytest.mark.usefixtures("rules")
def test_an_own_rule_is_given_the_claims_and_asks_the_judge_only_for_credits(judge_url):
    compared = [Comparison("Q?", ["Lima.", "I hope this helps!"], ["Lima.", " ", "Surely Lima.", "Cusco.", "Quito."])]
    same, least = (Judge(JudgeSettings(urls=[judge_url], rule=f"rules:{name}")) for name in ("same", "least"))
    assert intrinsic_confidence(same, compared) == [[0.25, None]]
    assert intrinsic_confidence(least, compared, max_samples=2) == [[1.0, None]]
    assert intrinsic_confidence(least, compared, soft=True) == [[0.2, None]]
    assert (same.cost.pairs_needed, least.cost.pairs_needed) == (0, 6)


@pytest.mark.usefixtures("rules")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("short", r"it gave \[\] for 1 sentence\b"),
        ("nan", r"it gave \[nan\]"),
        ("percent", r"it gave \[50.0\].*from 0 to 1"),
        ("narrow", "TypeError.*by name"),
        ("number", "is no function"),
        ("missing", "cannot import"),
    ],
)
def test_a_faulty_rule_is_named(judge_url, name, message):
    judge = Judge(JudgeSettings(urls=[judge_url], rule=f"rules:{name}"))
    with pytest.raises(UserError, match=rf"judge\.rule: (?=.*rules:{name}).*{message}"):
        intrinsic_confidence(judge, [Comparison("Q?", ["Lima."], ["Cusco."])])


@pytest.mark.usefixtures("rules")
@pytest.mark.parametrize("change", [{}, {"rule": "rules:same"}, {"hides_question": True}])
def test_a_report_warns_where_g_was_made_in_two_ways(judge_url, tmp_path, change):
    text, rows = "<sentence>Lima.</sentence><confidence>0.5</confidence>", []
    for system, settings in {"old": {}, "new": change}.items():
        answer = Answer(question="Q?", system=system, text=text, samples=["Lima.", "Cusco."])
        rows += map(Answer.model_dump_json, score_answers(Judge(JudgeSettings(urls=[judge_url], **settings)), [answer]))
    warnings = summary_of(write(tmp_path / "a.jsonl", list(map(json.loads, rows)))).results[0].warnings
    assert any(each.startswith("Different judges") for each in warnings) == bool(change)
