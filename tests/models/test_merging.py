import pytest
import torch
from peft import LoraConfig, get_peft_model

from rlmf.models.loading import load_merged, load_weights
from rlmf.support.errors import UserError
from tests import tiny


def adapted(folder, targets, spread=0.2):
    tiny.untrained(tie_word_embeddings=True).save_pretrained(folder / "base")
    model = get_peft_model(load_weights(str(folder / "base")), LoraConfig(r=2, target_modules=targets))
    for weight in filter(lambda each: each.requires_grad, model.parameters()):
        weight.data = torch.randn_like(weight) * spread
    model.save_pretrained(folder / "adapter")
    return model.eval()


@pytest.mark.parametrize("targets", [["lm_head"], ["embed_tokens"], ["embed_tokens", "lm_head"], ["q_proj"]])
def test_a_model_with_tied_embeddings_computes_the_same_once_merged_and_saved(tmp_path, targets):
    model, tokens = adapted(tmp_path, targets), torch.arange(3, 30)[None]
    load_merged(str(tmp_path / "adapter"), torch.float32).save_pretrained(tmp_path / "merged")
    merged = load_weights(str(tmp_path / "merged"))
    torch.testing.assert_close(merged(tokens).logits, model(tokens).logits, atol=1e-4, rtol=0)
    assert merged.config.tie_word_embeddings == (targets == ["q_proj"])


def test_an_adapter_that_is_not_finite_is_not_merged(tmp_path):
    adapted(tmp_path, ["q_proj"], spread=torch.nan)
    with pytest.raises(UserError, match=r"q_proj\.weight is not finite"):
        load_merged(str(tmp_path / "adapter"), torch.float32)
