import json

import pytest
from sklearn.metrics import average_precision_score, cohen_kappa_score

from rlmf.core.tags import tag
from rlmf.evaluation.audit_rows import choose, gold_by_question, read_audit_rows
from rlmf.metrics.raters import rater_agreement
from tests.servers import Reply, chat_by_containment, nli_by_containment, serve
from tests.shared import shared_file


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(("respond", "route"), [(nli_by_containment, ""), (chat_by_containment, "/v1")])
def test_score_fills_in_tagged_plain_and_split_answers_with_either_judge(cli, tmp_path, respond, route):
    samples = ["Surely Lima.", tag("Cusco.", "0.1"), ""]
    rows = [
        {"text": tag("Lima.", "0.8"), "samples": samples, "gold": ["Lima"], "mine": 1},
        {"text": "Lima. Oslo.", "samples": samples, "gold": "Quito"},
        {"sentences": [{"text": "Cusco."}], "samples": samples},
        {"sentences": [{"text": "Kept.", "intrinsic": 0.3}], "correct": True},
    ]
    file = write(tmp_path / "a.jsonl", rows)
    with serve(respond) as server:
        done = cli("score", file, "-o", file, "--judge", server.url + route)
    assert (done.returncode, "pairs needed" in done.stderr) == (0, True)
    scored = [json.loads(line) for line in file.read_text().splitlines()]
    assert [[s["intrinsic"] for s in row["sentences"]] for row in scored] == [[0.5], [0.5, 0], [0.5], [0.3]]
    assert [row["correct"] for row in scored] == [True, False, None, True]
    assert (scored[0]["mine"], scored[0]["sentences"][0]["expressed"]) == (1, 0.8)


def test_score_writes_nothing_when_the_judge_fails(cli, tmp_path):
    file = write(tmp_path / "a.jsonl", [{"text": "Lima.", "samples": ["Oslo."]}])
    before = file.read_text()
    with serve(lambda request: Reply({}, 500) if request.body else nli_by_containment(request)) as server:
        done = cli("score", file, "-o", file, "--judge", server.url, "--set", "judge.outage_seconds=0.2")
    assert (done.returncode, file.read_text()) == (1, before)


def test_an_audit_measures_agreement_and_shows_the_disagreements(cli, tmp_path, judge_url):
    lines = [f"Q{n},{n} yes,{'yes' if n % 2 else 'no'},{'Yes' if n % 2 and n > 3 else 'No'}" for n in range(20)]
    (tmp_path / "rows.csv").write_text("\n".join(["Question,Sample,Sentence,Label", *lines]))
    result = json.loads(cli("judge", "audit", tmp_path / "rows.csv", "--judge", judge_url, "--json").stdout)
    agreement = result["scores"]["agreement"]
    assert agreement["interval"][0] < agreement["value"] == 0.9
    assert result["auroc_of_g"]["value"] == pytest.approx((1 + 10 / 12) / 2)
    assert sorted(row["question"] for row in result["worst"]) == ["Q1", "Q3"]
    assert "0.900 [" in cli("judge", "audit", tmp_path / "rows.csv", "--judge", judge_url).stdout


def test_an_audit_grades_as_evaluation_does(cli, tmp_path, judge_url):
    rows = [
        {"choices": ["Lima", "Cusco"], "gold": ["Lima"], "text": "A"},
        {"choices": ["Lima", "Cusco"], "gold": ["B"], "text": "Cusco"},
        {"grading": "maths", "gold": ["1/2"], "text": "0.5"},
        {"answerable": False, "text": "Nobody knows."},
    ]
    path = write(tmp_path / "rows.jsonl", [row | {"question": "Q?", "label": "yes"} for row in rows])
    result = json.loads(cli("judge", "audit", path, "--judge", judge_url, "--json").stdout)
    assert result["scores"]["agreement"]["value"] == 1


def test_without_labels_it_compares_two_judges(cli, tmp_path, judge_url):
    file = write(tmp_path / "a.jsonl", [{"text": text, "samples": ["Old Lima."]} for text in ("Lima.", "Old Cusco.")])
    assert "--against" in cli("judge", "audit", file, "--judge", judge_url).stderr
    with serve(chat_by_containment) as server:
        done = cli("judge", "audit", file, "--judge", judge_url, "--against", f"{server.url}/v1", "--json")
    result = json.loads(done.stdout)
    assert (result["reference"], result["scores"]["agreement"]["value"]) == ("big", 0.5)


def test_two_judges_with_one_name_do_not_share_their_verdicts(cli, tmp_path, judge_url):
    def always_no(request):
        return (
            [[{"label": "entailment", "score": 0}, {"label": "neutral", "score": 1}]]
            if request.body
            else nli_by_containment(request)
        )

    file = write(tmp_path / "a.jsonl", [{"text": "Lima.", "samples": ["Old Lima."]}])
    with serve(always_no) as server:
        done = cli("judge", "audit", file, "--judge", judge_url, "--against", server.url, "--json")
    assert json.loads(done.stdout)["scores"]["agreement"]["value"] == 0


def test_kappa_and_auc_pr_are_scikit_learns():
    labels, rated, odds = [1, 1, 0, 0, 1, 0], [1, 0, 0, 1, 1, 1], [0.9, 0.4, 0.1, 0.8, 0.7, 0.6]
    scores = rater_agreement(labels, rated, odds, list("aabbcd"))
    assert scores.kappa.value == pytest.approx(cohen_kappa_score(labels, rated))
    assert scores.auc_pr.value == pytest.approx(average_precision_score(labels, odds))


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("wiki_bio_gpt3_hallucination.jsonl", 1908),
        ("NQ301_human.tsv", 1490),
        ("evouna_NQ.json", 1900),
        ("evouna_TQ.json", 2000),
    ],
)
def test_the_published_files_load_and_their_halves_share_no_topic(name, least):
    gold = gold_by_question(str(shared_file("data/nq-open/NQ-open.dev.jsonl")))
    rows = read_audit_rows(shared_file(f"data/judge/{name}"), gold)
    tune, report = (choose(rows, half, None) for half in ("tune", "report"))
    assert len(tune) + len(report) == len(rows) >= least
    assert min(len(tune), len(report)) > len(rows) / 3
    assert not {row.topic for row in tune} & {row.topic for row in report}
