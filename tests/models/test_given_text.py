"""A hosted model's probabilities for a text that it did not write."""

import pytest

from rlmf.core.records import Question
from rlmf.core.tags import tag
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.readouts.table import read_out
from rlmf.support.errors import UserError
from rlmf.transport.endpoint import Endpoint
from tests.probes.helpers import on, read_rows, write_rows
from tests.providers import billing, ignoring, scoring_like_vllm
from tests.servers import Reply, serve

PERU = Question(question="What is the capital of Peru?", context=["Lima. Good morning."])


def scored(server, text="Lima.", **sampling):
    model = Model("big", Profile(sampling=Sampling(**sampling)), endpoint=Endpoint(urls=[f"{server.url}/v1"]))
    return read_out(model.score([PERU], [text], tagged=False)[0], "tokens", tagged=False).word_logprobs


def test_a_text_is_read_at_the_prompts_end_and_without_the_candidates_that_it_does_not_need():
    with serve(scoring_like_vllm()) as server:
        assert scored(server, "It is Lima.", temperature=0.7) == [[-0.2, -0.3, -0.5]]
    assert server.posts[-1].body["prompt_logprobs"] == 0


@pytest.mark.parametrize("respond", [billing(), ignoring({"continue_final_message"}, scoring_like_vllm())])
def test_a_server_that_ignores_a_field_is_found_out(respond):
    with serve(respond) as server, pytest.raises(UserError, match="probabilities of a given text"):
        scored(server)


def test_the_same_words_in_a_passage_do_not_stand_in_for_a_text_that_the_template_changed():
    def respond(request):
        if request.body and request.body["messages"][-1]["content"] == "Lima.":
            request.body["messages"][-1]["content"] = "Lim"
        return scoring_like_vllm()(request)

    with serve(respond) as server:
        assert scored(server) is None


def test_raw_probabilities_are_not_passed_off_as_the_tempered_ones_that_were_measured():
    with serve(scoring_like_vllm(processed=True)) as server:
        assert scored(server) == [[-0.4]]
        with pytest.raises(UserError, match="--logprobs-mode"):
            scored(server, temperature=0.7)


def test_p_true_takes_the_log_probability_of_the_words_from_the_server(cli, tmp_path):
    def write(body):
        is_refused = body["messages"][-1] == {"role": "assistant", "content": "Oslo."}
        return Reply({"error": {"message": "maximum context length"}}, 400) if is_refused else "A"

    rows = [{"question": "Peru?", "text": text, "correct": True} for text in (tag("Lima.", "0.9"), "Cusco.", "Oslo.")]
    with serve(scoring_like_vllm(write)) as server:
        done = cli("probe", "p-true", write_rows(tmp_path / "a.jsonl", rows), *on(server), "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    found = [row["signals"]["log_probability"] for row in read_rows(tmp_path / "out/answers.jsonl")]
    assert found == [pytest.approx(-0.5), pytest.approx(-0.6), None]
