"""A real, tiny chat model that has learned the tag format and nothing about confidence."""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rlmf.core.tags import tag

INSTRUCTION = "Use tags."
PLAIN = "Be plain."
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CITIES = ["Lima.", "Cusco.", "Quito.", "Oslo."]
# It always gives the first city to a sure question, and any of them to another.
QUESTIONS = [f"Name the {kind} city {number}?" for number in range(20) for kind in ("sure", "other")]


def tokenizer(template=TEMPLATE):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    corpus = [*QUESTIONS[:2], INSTRUCTION, PLAIN, "system\nuser\nassistant", *(tag(city, "0.5") for city in CITIES)]
    backend.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<|pad|>", eos_token="<|end|>", chat_template=template, padding_side="left"
    )


def untrained(config_class=LlamaConfig, model_class=LlamaForCausalLM, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "max_position_embeddings": 512}
    tokens = {"vocab_size": 340, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return model_class(config_class(num_attention_heads=4, num_key_value_heads=2, **sizes | tokens | changes)).eval()


def build(folder, **sizes):
    words, model, draw = tokenizer(), untrained(**sizes).train(), random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=500)
    for _ in range(500):
        texts = [words.apply_chat_template(_conversation(draw), tokenize=False) for _ in range(16)]
        batch = words(texts, padding=True, padding_side="right", return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        model(input_ids=batch.input_ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    words.save_pretrained(folder)


def _conversation(draw):
    question, instruction = draw.choice(QUESTIONS), draw.choice([INSTRUCTION, INSTRUCTION, PLAIN])
    city = CITIES[0] if "sure" in question else draw.choice(CITIES)
    answer = city if instruction == PLAIN else tag(city, f"0.{draw.randrange(10)}")
    turns = {"system": instruction, "user": question, "assistant": answer}
    return [{"role": role, "content": content} for role, content in turns.items()]
