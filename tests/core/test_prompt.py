import pytest
from pydantic import ValidationError

from rlmf.core.records import Question
from rlmf.models.profile import Example, Profile, saved_profile

BANK = "You are Acme Bank's assistant.\n\nBe brief.\n"
HAMLET = Example(question="Who wrote Hamlet?", answer="Shakespeare.")


def told(*system, **more):
    return Question(question="Q?", messages=[{"role": "system", "content": text} for text in system], **more)


def seen(profile, question):
    return [message["content"] for message in profile.messages(question)]


def test_the_parts_of_a_prompt_come_in_order():
    profile = Profile(instruction="I", system_prompt="S", examples=[HAMLET], passage_template="<d>{passages}</d>")
    question = told("R", context=["P1", "P2"], choices=["x", "y"])
    question.messages += [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    last = "<d>P1\n\nP2</d>\n\nQ?\nA. x\nB. y"
    assert seen(profile, question) == ["S\n\nR\n\nI", HAMLET.question, HAMLET.answer, "Hi", "Hello", last]


@pytest.mark.parametrize(
    ("callers", "expected"),
    [
        ((), BANK),
        ((BANK,), BANK),
        ((BANK.strip(),), BANK),
        ((f"{BANK.strip()}\n\nIt is Monday.",), f"{BANK.strip()}\n\nIt is Monday."),
        (("It is Monday.", BANK), f"{BANK}\n\nIt is Monday."),
        (("brief.",), f"{BANK}\n\nbrief."),
    ],
)
def test_a_system_prompt_is_sent_once(callers, expected):
    assert seen(Profile(instruction="", system_prompt=BANK), told(*callers)) == [expected, "Q?"]


def test_without_tags_nothing_is_added_to_a_users_prompt():
    assert seen(Profile(system_prompt=BANK).plain("Briefly.", [HAMLET]), told()) == [BANK, "Q?"]
    assert seen(Profile().plain("Briefly.", [HAMLET]), told()) == ["Briefly.", HAMLET.question, HAMLET.answer, "Q?"]


def test_a_users_own_examples_stay_beside_their_system_prompt():
    profile = Profile(system_prompt=BANK, examples=(HAMLET,))
    assert seen(profile.plain(), told()) == [BANK, HAMLET.question, HAMLET.answer, "Q?"]


def test_braces_and_backslashes_stay_text():
    profile = Profile(instruction="", passage_template='{"a": {b}} {passages} | {question}')
    question = Question(question="{passages}?", context=[r"{question} \1 {0}"])
    assert seen(profile, question) == [r'{"a": {b}} {question} \1 {0} | {passages}?']
    assert seen(profile, told()) == ["Q?"]


@pytest.mark.parametrize(
    ("template", "message"), [("{context} {question}", "must hold {passages}"), ("{passages} {query}", "holds {query}")]
)
def test_a_template_that_would_lose_a_part_is_refused(template, message):
    with pytest.raises(ValidationError, match=message):
        Profile(passage_template=template)


@pytest.mark.parametrize(("given", "kept"), [(None, "R"), ("S", "S\n\nR"), ("R", "R")])
def test_the_system_prompt_of_every_row_is_kept_and_the_rows_are_asked_as_before(given, kept):
    before, rows = Profile(system_prompt=given), [told("R", "one"), told("R", "two"), told("R")]
    after = before.keeping_system_prompt_of(rows)
    assert after.system_prompt == kept
    assert list(map(after.messages, rows)) == list(map(before.messages, rows))


@pytest.mark.parametrize("rows", [[], [told("R"), told()], [told("R"), told("T")]])
def test_one_that_only_some_rows_have_is_not(rows):
    assert Profile().keeping_system_prompt_of(rows) == Profile()


def test_a_profile_of_version_1_means_the_same_and_is_saved_as_the_newest(tmp_path):
    (tmp_path / "rlmf.json").write_text('{"format": 1, "instruction": "I", "readout": "expected"}')
    old = saved_profile(tmp_path)
    assert seen(old, told("R", context=["P1", "P2"])) == ["R\n\nI", "P1\n\nP2\n\nQ?"]
    old.model_copy(update={"system_prompt": BANK, "examples": (HAMLET,)}).save(tmp_path)
    assert saved_profile(tmp_path) == Profile(
        instruction="I", readout="expected", system_prompt=BANK, examples=[HAMLET]
    )
