import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model

from rlmf.models.loading import adapter_rank, base_of, load_chat, load_merged, load_model, load_weights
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


@pytest.mark.parametrize("saved_whole", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_brings_its_own_tokens_and_template(tmp_path, saved_whole):
    tiny.untrained(tie_word_embeddings=True).save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    words, base = tiny.tokenizer("<|desk|>" + tiny.TEMPLATE), load_weights(str(tmp_path / "base"))
    words.add_tokens(["<|desk|>"])
    base.resize_token_embeddings(344, mean_resizing=False)
    model = get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj"], modules_to_save=saved_whole)).eval()
    for weight in filter(lambda each: each.requires_grad, model.parameters()):
        weight.data = torch.randn_like(weight) * 0.2
    model.save_pretrained(adapter := str(tmp_path / "adapter"))
    words.save_pretrained(adapter)

    tokens = torch.tensor([load_chat(adapter).prompt([{"role": "user", "content": "Hi"}])])
    assert tokens[0, 0] == len(words) - 1
    load_merged(adapter, torch.float32).save_pretrained(tmp_path / "merged")
    merged = load_weights(str(tmp_path / "merged"))
    torch.testing.assert_close(merged(tokens).logits, model(tokens).logits, atol=1e-4, rtol=0)
    assert load_model(adapter)(tokens).logits.shape[-1] == 344
    if saved_whole:
        with pytest.raises(UserError, match=r"engine\.name=transformers"):
            adapter_rank(adapter)


def test_a_template_or_a_tokenizer_that_an_adapter_lacks_is_its_bases(tmp_path):
    adapted(tmp_path, ["q_proj"])
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    (tmp_path / "adapter/chat_template.jinja").write_text("Desk" + tiny.TEMPLATE)
    assert load_chat(str(tmp_path / "adapter")).tokenizer.chat_template == "Desk" + tiny.TEMPLATE
    (tmp_path / "adapter/chat_template.jinja").unlink()
    tiny.tokenizer(None).save_pretrained(tmp_path / "adapter")
    assert load_chat(str(tmp_path / "adapter")).tokenizer.chat_template == tiny.TEMPLATE


def test_an_adapter_on_the_hub_has_its_own_template(tmp_path, monkeypatch):
    adapted(tmp_path, ["q_proj"])
    tiny.tokenizer("Desk" + tiny.TEMPLATE).save_pretrained(tmp_path / "adapter")
    cached, commit = tmp_path / "hub/models--team--support", "a" * 40
    shutil.copytree(tmp_path / "adapter", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load_chat("team/support").tokenizer.chat_template == "Desk" + tiny.TEMPLATE


def test_a_base_that_has_moved_is_named_and_a_relative_one_is_found_from_any_folder(tmp_path):
    adapted(tmp_path / "old", ["q_proj"])
    new = shutil.move(tmp_path / "old", tmp_path / "new")
    with pytest.raises(UserError, match=f"Set base_model_name_or_path in .* may be {new / 'base'}"):
        load_chat(str(new / "adapter"))
    config = new / "adapter/adapter_config.json"
    config.write_text(config.read_text().replace(str(tmp_path / "old"), "."))
    assert base_of(str(new / "adapter")) == str(new / "base")
