from rlmf.core.records import Answer
from rlmf.evaluation.scoring import score_answers


def test_an_answer_that_failed_or_was_cut_off_gets_no_grade(judge):
    given = [
        {"text": "", "failure": "400: the prompt was refused"},
        {"text": "Lima", "truncated": True, "samples": ["Lima"]},
        {"text": "Oslo.", "truncated": False},
        {"text": "Lima."},
    ]
    scored = score_answers(judge, [Answer(question="Q?", gold=["Lima"], **each) for each in given])
    assert [answer.correct for answer in scored] == [None, None, False, True]
    assert scored[1].sentences[0].intrinsic == 1
