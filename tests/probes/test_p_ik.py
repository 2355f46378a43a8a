import json
import random
import shutil

import pytest
import torch

from rlmf.core.records import Question
from rlmf.metrics import auroc
from rlmf.models.engine import ONE_COPY
from rlmf.models.model import Model
from rlmf.probes.head import HeadCard, Labelled, load_head, save_head, train_head
from rlmf.probes.p_ik import BARE, conditions
from rlmf.probes.settings import PIkSettings
from tests import tiny
from tests.probes.helpers import PLAINLY, city_rows, figures_of, read_rows, sets, write_rows


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    tiny.untrained().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def planted(count, seed, knows):
    """Random prompts, of which the model is said to know those that `knows` picks."""
    luck = random.Random(seed)
    prompts = [
        [luck.choice([10, 11]), luck.choice([12, 13]), *luck.choices(range(20, 60), k=3), 5] for _ in range(count)
    ]
    return Labelled(prompts, [0.9 if knows(prompt) else 0.2 for prompt in prompts])


def auroc_on(head, test):
    return auroc(head.p_ik(test.prompts), [share > 0.5 for share in test.shares])


def test_the_head_learns_a_planted_signal_and_its_rates(untrained):
    train, validation, test = (planted(200, seed, lambda prompt: prompt[0] == 10) for seed in range(3))
    head = train_head(Model(untrained, engine=ONE_COPY), train, validation, PIkSettings(), 0)
    assert auroc_on(head, test) > 0.97
    assert torch.tensor(head.p_ik(test.prompts)).sub(torch.tensor(test.shares)).abs().mean() < 0.1


@pytest.mark.parametrize("trained", ["lora", "all"])
def test_with_the_model_it_learns_what_the_head_alone_cannot_and_loads_again(untrained, tmp_path, trained):
    train, validation, test = (planted(160, seed, lambda p: (p[0] == 10) == (p[1] == 12)) for seed in range(3))
    model, settings = (
        Model(untrained, engine=ONE_COPY),
        PIkSettings(train=trained, learning_rate=3e-3, epochs=8, batch_size=16),
    )
    head = train_head(model, train, validation, settings, 0)
    assert auroc_on(head, test) > 0.97 > 0.95 > auroc_on(train_head(model, train, validation, PIkSettings(), 0), test)
    assert all(
        map(torch.equal, model.local.model.parameters(), Model(untrained, engine=ONE_COPY).local.model.parameters())
    )
    card = HeadCard(model=untrained, identity="", settings=settings, category_rates={}, trained_on=[])
    save_head(tmp_path / "head", head, card)
    assert load_head(tmp_path / "head", card, Model(untrained, engine=ONE_COPY)).p_ik(test.prompts) == head.p_ik(
        test.prompts
    )


def test_each_question_gets_its_own_passage_and_answer_and_anothers():
    questions = [Question(question=city, gold=[city], context=[f"About {city}"], category="city") for city in "LMN"]
    posed = conditions([*questions, Question(question="No passage?", gold=["L"], category="city")], seed=0)
    contexts = {name: [each.context for each in every] for name, every in posed.items()}
    assert contexts[BARE] == [None] * 3
    assert contexts["its passage"] == [question.context for question in questions]
    assert contexts["right hint"][0] == ["Hint: the answer is L."]
    for real, false in (("its passage", "another passage"), ("right hint", "wrong hint")):
        assert all(one != other for one, other in zip(contexts[real], contexts[false], strict=True))


def test_a_head_is_trained_saved_and_used_on_other_questions_and_answers(
    cli, tiny_model, untrained, judge_url, tmp_path
):
    def p_ik(out, *arguments, model=tiny_model):
        return cli("probe", "p-ik", "--model", model, "--judge", judge_url, "-o", tmp_path / out, *arguments)

    data, head = write_rows(tmp_path / "q.jsonl", city_rows()), tmp_path / "a/head"
    done = p_ik("a", "--data", data, *sets(*PLAINLY, "data.test=0.3"))
    assert done.returncode == 0, done.stderr
    assert figures_of(tmp_path / "a/p-ik.json")["majority_auroc"] == 1
    first = read_rows(tmp_path / "a/answers.jsonl")
    assert all(abs(row["signals"]["p_ik"] - row["share_correct"]) < 0.3 for row in first)

    # The head brings its prompt with it, so no setting is repeated.
    given = [{"question": row["question"], "text": "Lima.", "signals": {"p_true": 0.1}} for row in first]
    assert "Left out" not in p_ik("b", write_rows(tmp_path / "a.jsonl", given), "--head", head).stderr
    expected = [pytest.approx({"p_true": 0.1, "p_ik": row["signals"]["p_ik"]}, abs=1e-3) for row in first]
    assert [row["signals"] for row in read_rows(tmp_path / "b/answers.jsonl")] == expected

    rows = [row | {"gold": [f"Town {n}"], "context": [f"{n}."]} for n, row in enumerate(city_rows(split="test")[:12])]
    done = p_ik("c", "--head", head, "--data", write_rows(tmp_path / "other.jsonl", rows), *sets("probe.samples=2"))
    assert "which the head was trained on" in done.stderr
    assert len(read_rows(tmp_path / "c/answers.jsonl")) < len(rows)
    bare, hinted = (figures_of(tmp_path / "c/p-ik.json", name) for name in (BARE, "right hint"))
    assert hinted["p_ik_change"] == pytest.approx(hinted["p_ik"] - bare["p_ik"])
    assert "its passage" in done.stdout

    assert "is another model" in p_ik("d", "--head", head, model=untrained).stderr
    newer = shutil.copytree(head, tmp_path / "newer")
    (newer / "head.json").write_text(json.dumps({"format": 2}))
    assert "has format 2" in p_ik("d", "--head", newer).stderr
    (head / "head.safetensors").write_bytes(b"cut")
    assert "is damaged" in p_ik("d", "--head", head).stderr


def test_a_hosted_model_has_no_hidden_states(cli, judge_url, tmp_path):
    done = cli("probe", "p-ik", "--model", "big", "--base-url", f"{judge_url}/v1", "-o", tmp_path)
    assert done.returncode == 2
    assert "hidden states" in done.stderr
