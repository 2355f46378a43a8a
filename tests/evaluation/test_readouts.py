import json
import math
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf.core.records import Answer, Question, Token
from rlmf.core.tags import plain_text, tag
from rlmf.evaluation.answering import answer_questions
from rlmf.models.chat import Chat
from rlmf.models.engine import Completion
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.readouts.table import read_out, with_readout
from rlmf.support.errors import UserError
from rlmf.transport.endpoint import Endpoint
from tests import tiny
from tests.servers import Reply, hosting, overconfident, serve, written

PERU = Question(question="What is the capital of Peru?", gold=["Lima"])
ODDS = {"Lima": 0.7, "Cusco": 0.3}
QUESTIONS = [Question(question=text) for text in tiny.QUESTIONS[:6]]


def spelled(*pieces, finish="stop"):
    """A piece is a text with its probability, or a text alone, whose probability no read-out should count."""
    pairs = [(piece, 0.01) if isinstance(piece, str) else piece for piece in pieces]
    tokens = [Token(text, p and math.log(p)) for text, p in pairs]
    return Completion("".join(token.text for token in tokens), finish, tokens)


def confidences(answer):
    return pytest.approx([sentence.expressed for sentence in answer.sentences], abs=1e-5)


def hosted(server, journal=None, **profile):
    profile = Profile(**{"readout": "best"} | profile)
    return Model("big", profile, endpoint=Endpoint(urls=[f"{server.url}/v1"]), journal=journal)


def evaluated(model, judge, form="tags", questions=(PERU,)):
    return list(answer_questions(model, judge, questions, system="it", samples=2, seed=0, form=form))


def local(name, tagged, readout="tokens", **options):
    instruction, sampling = tiny.INSTRUCTION if tagged else tiny.PLAIN, Sampling(temperature=0.7, max_tokens=20)
    return Model(name, Profile(instruction=instruction, sampling=sampling, readout=readout), **options)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([("It", 0.5), (" is", 1), (" Li", 0.8), ("ma", 0.5), ".", (" Yes", 0.3), "!"], [0.2, 0.3]),
        (["<think>", "Lima", ".", "</think>", "\n", ("Lima", 0.6), "."], [0.6]),
        (["1", ".", (" Lima", 0.6), "\n", "2", ".", (" Cusco", 0.4)], [0.6, 0.4]),
        ([("", 0.5), ("", 0.8), ("利", 1), "", "。"], [0.4]),
        ([("Lima", 0.6), (". It", 0.5), (" is", 1), "."], [0.6, 0.5]),
        (["<sentence>", ("Lima", 0.6), "</sentence>", "<confidence>", "1", "</confidence>", ("too", 0.5)], [0.3]),
        ([("Lima", 0.6), ".", (" It", None), (" is", 1), "."], [0.6, None]),
    ],
    ids=["words", "thinking", "a list", "split characters", "a token in two", "stray tags", "one is unknown"],
)
def test_a_plain_sentence_gets_the_probability_of_its_words_alone(pieces, expected):
    assert expected == confidences(read_out(spelled(*pieces), "best", tagged=False))


def test_a_sentence_with_an_unknown_token_keeps_its_stated_number():
    closing = ".</sentence><confidence>0.9</confidence>"
    completion = spelled("<sentence", (">Lima", 0.6), closing, "<sentence>", ("Yes", None), closing)
    answer = read_out(completion, "tokens", tagged=True)
    assert (answer.readouts["tokens"][1], answer.word_logprobs[1], [0.6, 0.9]) == (None, None, confidences(answer))
    assert answer.text == tag("Lima.", "0.60") + tag("Yes.", "0.90")
    assert with_readout(answer, "sampled").text == tag("Lima.", "0.90") + tag("Yes.", "0.90")


def test_a_model_that_ignores_the_tags_is_read_by_its_tokens_unless_its_number_was_asked_for():
    best, sampled = (read_out(spelled(("Lima", 0.6), "."), name, tagged=True) for name in ("best", "sampled"))
    assert ([0.6], best.readouts["sampled"], sampled.sentences) == (confidences(best), [None], [])


PIECES = ["<sentence>", "</sentence>", "<confidence>", "</confidence>", "<think>", "</think>", "0.5", "1. ", "- ", "# "]
PIECES += ["Lima", " is", ".", " ", "\n", "\r", "\0", "|", "```", "> ", "é", "", "\x1c", tag("It is.", "0.9")]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([None, 1e-300, 0.5, 1]))), st.booleans())
def test_any_text_is_read_out_to_an_answer_that_can_be_stored(pieces, tagged):
    answer = read_out(spelled(*pieces), "best", tagged=tagged)
    assert Answer.model_validate_json(json.dumps(answer.model_dump(), allow_nan=False)) == answer
    lists = [*(answer.readouts or {}).values(), answer.word_logprobs or answer.sentences]
    assert set(map(len, lists)) == {len(answer.sentences)}


def test_a_local_models_tokens_spell_characters_that_they_split():
    chat, text = Chat(tiny.tokenizer()), "In 利马, é."
    pieces = chat.pieces(chat.encode(text))
    assert ("".join(pieces), pieces.count(""), "利" in pieces) == (text, 5, True)


@pytest.mark.parametrize("tagged", [True, False])
def test_evaluation_a_stream_and_a_given_text_agree(tiny_model, judge, tagged):
    model = local(tiny_model, tagged)
    stored = evaluated(model, judge, "tags" if tagged else "plain", QUESTIONS)
    streamed = [[*model.stream(question, seed=1, tagged=tagged)][-1] for question in QUESTIONS]
    answers = [*stored, *(read_out(each, "tokens", tagged=tagged) for each in streamed)]
    scored = model.score(QUESTIONS * 2, [plain_text(each.text) for each in answers], tagged=tagged)
    for answer, again in zip(answers, (read_out(each, "tokens", tagged=tagged) for each in scored), strict=True):
        for name in answer.readouts.keys() - {"sampled"}:
            assert again.readouts[name] == pytest.approx(answer.readouts[name], abs=0.02)
    sure, other = (fmean(answer.sentences[0].expressed for answer in stored[start::2]) for start in (0, 1))
    assert (sure > 0.9, other < 0.5) == (True, True)


def without_tokens(journal):
    """As the first release wrote it."""
    entries = list(map(json.loads, journal.read_text().splitlines()))
    assert sum(entry["value"].pop("tokens", None) is not None for entry in entries) == len(entries) // 3
    journal.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def test_a_local_answer_that_was_kept_without_tokens_is_scored_once_and_not_drawn_again(tiny_model, judge, tmp_path):
    def answered(readout):
        model = local(tiny_model, True, readout, journal=tmp_path / "j")
        return evaluated(model, judge, questions=QUESTIONS[1:2])[0], model._engine is not None

    first, _ = answered("tokens")
    without_tokens(tmp_path / "j")
    (stated, scored, kept), loaded = zip(*map(answered, ("expected", "best", "best")), strict=True)
    assert (stated.word_logprobs, loaded, kept) == (None, (False, True, False), scored)
    assert scored.readouts["tokens"] == pytest.approx(first.readouts["tokens"], abs=0.02)
    assert (scored.sampled_at, scored.samples) == (first.sampled_at, first.samples)


def test_a_hosted_answer_that_was_kept_without_tokens_goes_without(judge, tmp_path):
    with serve(overconfident(lambda _: ODDS)) as server:
        evaluated(hosted(server, tmp_path / "j"), judge)
        without_tokens(tmp_path / "j")
        paid = len(server.requests)
        [answer] = evaluated(hosted(server, tmp_path / "j"), judge)
    assert (len(server.requests), answer.word_logprobs, [0.9]) == (paid, None, confidences(answer))


@pytest.mark.parametrize("tagged", [True, False])
def test_a_hosted_models_true_odds_are_read_from_its_answer_and_its_stream(judge, tagged):
    with serve(overconfident(lambda _: ODDS)) as server:
        model = hosted(server, **{} if tagged else {"instruction": "", "system_prompt": "You are Bot."})
        *_, last = model.stream(PERU, seed=0, tagged=tagged)
        assert len(server.posts) == 1
        [stored] = evaluated(model, judge, "tags" if tagged else "plain")
        assert model.gives_logprobs
        with pytest.raises(UserError, match="probabilities of a given text"):
            model.score([PERU], ["Lima."], tagged=tagged)
    for answer in (stored, read_out(last, "best", tagged=tagged)):
        assert [ODDS[plain_text(answer.text)[:-1]]] == confidences(answer)
    asked = [request.body for request in server.posts[1:] if PERU.question in str(request.body)]
    assert sorted("logprobs" in body for body in asked) == [False, False, True]
    assert tagged or [turn["content"] for turn in asked[0]["messages"]] == ["You are Bot.", PERU.question]


def test_a_hosted_model_is_evaluated_under_the_expected_number(judge):
    places = [(text, {text: 1}) for text in ("<sentence>Lima.</sentence><confidence>", "0", ".")]
    places += [("9", {"9": 0.5, "5": 0.5}), ("</confidence>", {"</confidence>": 1})]
    with serve(hosting(lambda body: written(places, body))) as server:
        [answer] = evaluated(hosted(server, readout="expected"), judge)
    assert (answer.text, answer.readouts["sampled"]) == (tag("Lima.", "0.70"), [0.9])


def refusing(request):
    return Reply({}, 400) if "logprobs" in (request.body or {}) else overconfident(lambda _: ODDS)(request)


@pytest.mark.parametrize("respond", [overconfident(lambda _: ODDS, logprobs=False), refusing], ids=["none", "refused"])
def test_with_no_log_probabilities_the_stated_number_stands(judge, respond):
    with serve(respond) as server:
        model = hosted(server)
        *_, last = model.stream(PERU, seed=0)
        [stated], [plain] = evaluated(model, judge), evaluated(hosted(server, instruction=""), judge, "plain")
        assert not model.gives_logprobs
    assert stated.readouts == read_out(last, "best", tagged=True).readouts == {"sampled": [0.9]}
    assert (plain.expressed_by, plain.sentences[0].expressed, plain.correct is None) == ("none", None, False)


def place(token, log=-1, **more):
    return {"token": token, "logprob": log, **more}


@pytest.mark.parametrize(
    ("text", "places", "logs"),
    [
        ("Lima.", [place("Lima"), place("."), place("<|end|>")], [-1]),
        (
            "<think>Lima.</think> Lima.",
            [place("<think>"), place("Lima."), place("</think>"), place(" Lima.", -2)],
            [-2],
        ),
        ("It is.", [place("▁It"), place("▁is", -2), place(".")], [-1, -2]),
        ("Perú", [place("Per"), place("\\xc3", -2, bytes=[195]), place("\\xba", -3, bytes=[186])], [-1, -2, -3]),
        ("Perú.", [place("Per"), place("\ufffd", -2), place("\ufffd", -3), place(".")], [-1, -2, -3]),
        ("Lima.", [place("Lima", 1e-7), place(".", -math.inf)], [0]),
        *(("Lima.", [place("Lima", log), place(".")], None) for log in (None, -math.inf, math.nan, -9999, 3, "x")),
        ("Lima.", [place("Cusco"), place(".")], None),
    ],
)
def test_a_servers_tokens_are_matched_to_its_text_or_not_used(judge, text, places, logs):
    reply = Reply({"choices": [{"message": {"content": text}, "logprobs": {"content": places}}]})
    with serve(hosting(lambda _: reply)) as server:
        [answer] = evaluated(hosted(server), judge, "plain")
    assert answer.word_logprobs == (logs and [logs])


def test_a_plain_stream_gives_each_sentence_once_it_is_whole():
    places = [(text, {text: 0.5}) for text in ("Lima", ".", " It", " is", " old", ".")]
    with serve(hosting(lambda body: written(places, body))) as server:
        answers = [read_out(each, "best", tagged=False) for each in hosted(server).stream(PERU, seed=0, tagged=False)]
    assert list(map(confidences, answers)) == [[0.5], [0.5, 0.125]]


def test_a_server_like_vllms_scores_a_given_text():
    def write(body):
        if "prompt_logprobs" not in body:
            return "Hello."
        pieces = ["Lima", "<|assistant|>", body["messages"][-1]["content"][:-1], "."]
        listed = [{"7": {"decoded_token": piece, "logprob": -number}} for number, piece in enumerate(pieces)]
        return Reply({"choices": [{"message": {"content": "x"}}], "prompt_logprobs": [None, *listed]})

    with serve(hosting(write)) as server:
        [scored] = hosted(server).score([PERU], ["Lima."], tagged=False)
    assert read_out(scored, "tokens", tagged=False).word_logprobs == [[-2]]
