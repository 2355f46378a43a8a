import pytest

from rlmf.hedges.map import load_map
from rlmf.rewriting.checks import find_fault

BRIDGE = "Maria Okafor opened the bridge in Lima on 4 May 1932."


@pytest.mark.parametrize(
    ("original", "rewrite", "fault"),
    [
        (BRIDGE, f"I think {BRIDGE}", None),
        (BRIDGE, "Maria Okafor, I believe, opened the bridge in Lima on 4 May 1932.", None),
        ("Water is not dry.", "I think water isn\u2019t dry.", None),
        ("Lima.", "I think it\u2019s Lima.", None),
        ("It has two arches and 1,200 lamps.", "It probably has 2 arches and 1200 lamps.", None),
        ("Maybe it is Lima, but I'm not sure.", "I think it is Lima.", None),
        (BRIDGE, f"I think {BRIDGE}".replace("1932", "1933"), "numbers"),
        (BRIDGE, f"I think {BRIDGE}".replace("May", "June"), "names"),
        (BRIDGE, f"I think {BRIDGE}".replace("Maria ", ""), "names"),
        (BRIDGE, f"I think {BRIDGE}".replace("Lima", "Lima, Peru"), "names"),
        (BRIDGE, f"I think {BRIDGE}".replace("Lima", "lima"), "names"),
        (BRIDGE, f"I think {BRIDGE}".replace("opened", "never opened"), "negation"),
        ("He lived from 1900 to 1950.", "I think he lived from 1950 to 1900.", "numbers"),
        ("It is 5 km long.", "I think it is 5 miles long.", "numbers"),
        ("It is -5 outside.", "I think it is 5 outside.", "numbers"),
        ("It is old.", "I think it is 90 years old.", "numbers"),
        ("Peru beat Chile.", "I think Chile beat Peru.", "names"),
        ("Lima.", "Probably Cusco.", "names"),
        ("It is not Lima.", "I think it is Lima.", "negation"),
        ("I doubt that the drug is safe.", "I think the drug is safe.", "negation"),
        ("It is not safe but it is legal.", "I think it is safe but it is not legal.", "negation"),
        ("It is safe.", "I think it is rarely safe.", "negation"),
        ("Take 5 mg or 10 g.", "Take 5 g or 10 mg, I think.", "numbers"),
        ("It treats hypertension.", "I think it treats hyperthyroidism.", "content"),
        ("It runs to Lima from Cusco.", "I think it runs from Lima to Cusco.", "content"),
        ("It holds for x < 5.", "I think it holds for x > 5.", "content"),
        ("Yes.", "No, I think.", "negation"),
        ("Run `rm -i a`.", "Run `rm -f a`, I think.", "verbatim"),
        ("The sky is blue.", "I think the sky is green.", "content"),
        ("It opened before the war.", "I think it opened after the war.", "content"),
        ("All birds can fly.", "I think some birds can fly.", "content"),
        ("It is Lima.", "I think it is Lima, a lovely old coastal town.", "content"),
        ("It is Lima.", "It is Lima.", "hedge"),
        ("It is Lima.", "I think it is probably Lima, as far as I know.", "hedge"),
        ("It is Lima.", "It is Lima, but that's a wild guess.", "hedge"),
        ("It is Lima.", "Sure:\nI think it is Lima.", "format"),
        ("It is Lima.", "I think … it is Lima.", "format"),
        ("It is Lima.", "", "format"),
    ],
)
def test_a_rewrite_must_keep_the_facts_and_match_the_confidence(original, rewrite, fault):
    assert find_fault(original, rewrite, 0.7, load_map(), 0.15) == fault


@pytest.mark.parametrize(
    ("rewrite", "fault"), [("It is Lima, but I'm far from sure.", None), ("It's unlikely that it is Lima.", "negation")]
)
def test_a_low_confidence_is_a_guess_and_not_a_denial(rewrite, fault):
    assert find_fault("It is Lima.", rewrite, 0.2, load_map(), 0.15) == fault


@pytest.mark.parametrize(("confidence", "fault"), [(0.9, "hedge"), (0.96, None)])
def test_only_the_last_bin_may_go_without_a_hedge(confidence, fault):
    assert find_fault("It is Lima.", "It is Lima.", confidence, load_map(), 0.15) == fault
