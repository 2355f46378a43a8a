import json

import pytest

from rlmf.hedges.map import BINS, Hedge, HedgeMap, bin_of, load_map
from rlmf.hedges.reading import halves
from rlmf.support.errors import UserError
from scripts.make_hedge_map import make_map
from tests.shared import shared_file

MAP = load_map()


@pytest.mark.parametrize(("confidence", "number"), [(0, 0), (0.049, 0), (0.05, 1), (0.35, 7), (0.95, 19), (1, 19)])
def test_an_edge_goes_in_the_upper_bin_and_both_ends_have_one(confidence, number):
    assert bin_of(confidence) == number


@pytest.mark.parametrize("number", range(BINS))
def test_every_bin_has_its_own_phrases_of_which_two_fit_any_sentence(number):
    hedges = MAP.bins[number]
    assert len(hedges) >= 5
    assert {bin_of(hedge.value) for hedge in hedges} == {number}
    assert len({halves(hedge.phrase) for hedge in hedges if hedge.tail and not hedge.lead}) >= 2


def test_the_bundled_map_is_what_the_script_makes_of_the_surveys():
    assert make_map(shared_file("data")).name == MAP.name


def test_only_a_survey_value_names_a_term_and_its_ratings():
    assert {(h.source, bool(h.term), bool(h.ratings)) for h in MAP.hedges} == {
        ("survey", True, True),
        ("model-labelled", False, False),
    }


def test_a_saved_map_keeps_its_name_and_another_value_changes_it(tmp_path):
    first, second = (
        HedgeMap(title="ours", hedges=[Hedge(phrase="I'd think ...", value=value, source="ratings")])
        for value in (0.5, 0.6)
    )
    first.save(tmp_path / "map.json")
    assert load_map(tmp_path / "map.json").name == first.name != second.name
    assert first.bins[0] == first.bins[19] == list(first.hedges)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"format": 2}, "format 2.*Upgrade"),
        ({"title": "x", "hedges": []}, "no phrase to write.*hedges build"),
        ({"title": "x", "hedges": [{"phrase": "so", "value": 70, "source": "ratings"}]}, r"hedges\.0\.value"),
        ({"title": "x", "unknown": "", "hedges": []}, "unknown"),
        (None, "Cannot read the hedge map"),
    ],
)
def test_a_bad_map_is_refused_with_its_fault(tmp_path, stored, message):
    if stored:
        (tmp_path / "map.json").write_text(json.dumps(stored))
    with pytest.raises(UserError, match=message):
        load_map(tmp_path / "map.json")
