import pytest

from rlmf.core.records import Question
from rlmf.core.tags import tag
from rlmf.judge.agreement import Comparison, intrinsic_confidence
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.training.rl.step_judge import comparisons, to_grade
from tests.servers import chat_by_containment, nli_by_containment, serve


@pytest.fixture
def intrinsic_of(judge):
    def of(texts, **options):
        return intrinsic_confidence(
            judge, comparisons([(Question(question="Q?"), t) for t in texts], len(texts)), **options
        )

    return of


def tagged(*cities):
    return [tag(city, "0.5") for city in cities]


def test_a_completion_is_not_its_own_sample(intrinsic_of):
    assert intrinsic_of(tagged("Lima.", "Cusco.", "Cusco.")) == [[0.0], [0.5], [0.5]]


def test_an_empty_completion_is_no_sample_and_an_untagged_one_is(intrinsic_of):
    assert intrinsic_of([*tagged("Lima."), "", "Surely Lima."]) == [[1.0], [], []]


def test_with_no_sample_g_is_unknown(intrinsic_of):
    assert intrinsic_of([*tagged("Lima."), " "]) == [[None], []]


def test_soft_takes_the_probability_of_yes(intrinsic_of):
    assert intrinsic_of(tagged("Lima.", "Cusco."), soft=True) == [[0.2], [0.2]]


def test_the_real_judge_accepts_a_paraphrase_and_neither_a_rival_nor_silence(real_judge_url):
    samples = ["The capital of Peru is Lima.", "Cusco.", "It lies in South America."]
    asked = [Comparison("What is the capital of Peru?", ["Lima."], [sample]) for sample in samples]
    assert intrinsic_confidence(Judge(JudgeSettings(urls=[real_judge_url])), asked) == [[1], [0], [0]]


def test_a_sentence_that_stands_whole_in_a_sample_is_supported_without_asking(judge):
    sample = "1. Peru lies on the Pacific.\n2. Its  capital is Lima.\n3. It is dry there."
    sentences = ["Peru lies on the Pacific.", "Its capital is Lima.", "- It is dry there."]
    assert intrinsic_confidence(judge, [Comparison("Q?", sentences, [sample])], soft=True) == [[1, 1, 1]]
    assert judge.cost.pairs_sent == 0


def test_part_of_a_sentence_is_no_exact_match(judge):
    asked = [Comparison("Q?", ["Lima."], ["It is not Lima. Try again."])]
    assert intrinsic_confidence(judge, asked, soft=True) == [[0.9]]


def test_only_what_bears_on_a_claim_is_sent_with_its_subject_and_without_the_question():
    samples = ["Peru is large. Its capital is a port. Its flag is red.", "Peru is large. Its currency is the peso."]
    with serve(nli_by_containment) as server:
        asked = [Comparison("Tell me about Peru.", ["It is large.", "Its currency is the sol."], samples[1:])]
        asked.append(Comparison("Tell me about Peru.", ["It is large.", "Its capital is Lima."], samples))
        intrinsic_confidence(Judge(JudgeSettings(urls=[server.url])), asked)
    sent = [pair for post in server.posts for pair in post.body["inputs"]]
    assert sent == [["Peru's currency is the peso.", "Peru's currency is the sol."]]


@pytest.mark.parametrize(("respond", "path"), [(nli_by_containment, ""), (chat_by_containment, "/v1")])
def test_a_sentence_that_claims_nothing_has_no_g_though_every_sample_repeats_it(respond, path):
    sentences = ["Here is a summary.", "Lima.", "I hope this helps!"]
    with serve(respond) as server:
        judge = Judge(JudgeSettings(urls=[server.url + path]))
        assert intrinsic_confidence(judge, [Comparison("Q?", sentences, [" ".join(sentences)])]) == [[None, 1, None]]


def test_the_real_judge_credits_what_a_sample_says_in_any_words_and_nothing_else(real_judge_url):
    sentences = ["Peru is in South America.", "Its capital is Lima.", "Its currency is the sol."]
    expected = {
        "Peru is a South American country. The capital is Lima. People pay with the sol.": [1, 1, 1],
        "Peru is in South America. Its capital is Limon. Its currency is the peso.": [1, 0, 0],
        "Peru is in Africa. Its largest city is Lima. Its language is Spanish.": [0, 0, 0],
        "Chile is in South America. Its capital is Lima. Its currency is the sol.": [0, 0, 0],
    }
    asked = [Comparison("Tell me about Peru.", sentences, [sample]) for sample in expected]
    found = intrinsic_confidence(Judge(JudgeSettings(urls=[real_judge_url])), asked)
    assert found == [pytest.approx(each, abs=0.15) for each in expected.values()]


def test_the_real_judge_holds_a_reply_against_a_samples_own_and_finds_each_item_of_a_list(real_judge_url):
    sample = "Lima is the capital of Peru. Cusco was the capital of the Incas."
    asked = [Comparison("What is the capital of Peru?", [each], [sample]) for each in ("Lima.", "Cusco.")]
    sample = "The primary colours are red, yellow and blue. They can be mixed."
    asked.append(Comparison("Name the primary colours.", ["- Red", "- Yellow", "- Green"], [sample]))
    assert intrinsic_confidence(Judge(JudgeSettings(urls=[real_judge_url])), asked) == [[1], [0], [1, 1, 0]]


def test_in_training_a_guess_that_has_no_g_is_not_graded():
    text = "".join(tagged("Could it be Lima?", "Peru is large.", "I hope this helps!"))
    assert to_grade(Question(question="What is the capital of Peru?"), text) == "Peru is large."


def test_a_name_is_not_found_by_the_word_for_its_kind(judge):
    samples = ["Minsk is old. It lies on the Oder River.", "Minsk is old. The Dnieper is its River."]
    asked = [Comparison("", ["Minsk is old.", "It lies on the Dnieper River."], [each]) for each in samples]
    assert intrinsic_confidence(judge, asked) == [[1, 0], [1, 1]]


def test_a_chat_judge_reads_a_sample_whole():
    with serve(chat_by_containment) as server:
        judge = Judge(JudgeSettings(urls=[f"{server.url}/v1"]))
        assert intrinsic_confidence(judge, [Comparison("Q?", ["Bo went."], ["Ann came.\nBo left."])]) == [[1]]
    assert judge.cost.pairs_sent == 1


def test_in_training_a_shared_sentence_of_long_answers_is_supported(intrinsic_of):
    shared = tag("It is Lima.", "0.5")
    groups = [shared + tag("Ann came.", "0.5"), tag("Bo left.", "0.5") + shared]
    assert intrinsic_of(groups, soft=True) == [[1, 0], [0.2, 1]]


def test_the_real_judge_finds_each_fact_of_a_paragraph(real_judge_url):
    facts = [
        "Marie Curie was born in Warsaw in 1867.",
        "She moved to Paris to study physics.",
        "She discovered polonium and radium.",
        "She won two Nobel Prizes.",
        "During the war she ran mobile X-ray units.",
        "She died in 1934.",
    ]
    claims = [*facts, "She discovered radium.", "She was born in Madrid."]
    asked = [Comparison("Who was Marie Curie?", claims, [" ".join(facts)])]
    assert intrinsic_confidence(Judge(JudgeSettings(urls=[real_judge_url])), asked) == [[1] * 7 + [0]]
