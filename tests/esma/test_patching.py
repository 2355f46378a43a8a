import pytest
import torch

from rlmf.esma.measuring import Change


def models(dtype):
    torch.manual_seed(0)
    before = {name: torch.randn(40, 25).to(dtype) for name in ("small", "large", "same")}
    sizes = {"small": 0.01, "large": 1.0, "same": 0.0}
    return before, {name: (old + sizes[name] * torch.randn(40, 25)).to(dtype) for name, old in before.items()}


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors.values()]).float()


@pytest.mark.parametrize("end", ["top", "bottom"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_none_and_all_of_the_change_are_the_two_models_exactly(dtype, end):
    before, after = models(dtype)
    live = {name: tensor.clone() for name, tensor in before.items()}
    change = Change(live, after)
    for percent, expected in ((100, after), (0, before), (100, after)):
        change.patch(live, percent, end)
        assert torch.equal(flat(live), flat(expected))


@pytest.mark.parametrize(("end", "sign"), [("top", 1), ("bottom", -1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_patch_is_exactly_that_share_by_magnitude_over_the_whole_model(dtype, end, sign):
    before, after = models(dtype)
    live, size = {name: tensor.clone() for name, tensor in before.items()}, (flat(after) - flat(before)).abs()
    Change(before, after).patch(live, 30, end)
    taken = flat(live) != flat(before)
    assert taken.sum() == round(0.3 * int((size > 0).sum()))
    assert torch.equal(flat(live)[taken], flat(after)[taken])
    assert (sign * size[taken]).min() >= (sign * size[~taken & (size > 0)]).max()
