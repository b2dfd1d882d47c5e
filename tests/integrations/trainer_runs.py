"""Runs of the Hugging Face Trainer that `test_transformers.py` makes in other processes."""

import shutil
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

import avfeed
from avfeed.integrations.transformers import Trainer
from tests.integrations.replay import EPOCHS, numbers, rest


class Noting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("trained", torch.tensor(0))
        self.batches = []

    def forward(self, index):
        self.batches.append(index.tolist())
        self.trained += 1
        return {"loss": self.weight * 1}


def settings(folder, **options):
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "optim": "sgd"}
    options = {"num_train_epochs": EPOCHS, "gradient_accumulation_steps": 2, "save_strategy": "no"} | options
    return transformers.TrainingArguments(folder, **quiet, **options)


def train(loader, checkpoint=None, callbacks=None, **options):
    trainer = Trainer(Noting(), settings("run", **options), train_dataset=loader, callbacks=callbacks)
    trainer.train(checkpoint)
    return trainer


def resumed_from_everywhere():
    """For each checkpoint and change: what was trained, what should have been, the last step and the planned one."""
    train(numbers(3), save_strategy="steps", save_steps=1)
    found = {}
    for step, trained in enumerate([2, 4, 5, 7, 9, 10], 1):  # an epoch has five batches
        for world_size, group in (3, 2), (1, 2), (7, 2), (2, 3):
            trainer = train(numbers(world_size), f"run/checkpoint-{step}", gradient_accumulation_steps=group)
            expected = [items for _, items in rest(numbers(3), trained, numbers(world_size))]
            state = trainer.state
            found[step, world_size] = trainer.model.batches, expected, state.global_step, state.max_steps
    return found


def resumed_with_changes():
    class SaveInsideAStep(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 1:
                first._save_checkpoint(first.model, None)  # as `enable_jit_checkpoint` does on SIGTERM

    def outcome(loader, checkpoint="run/checkpoint-1", **options):
        try:
            return train(loader, checkpoint, **options).model.batches
        except avfeed.StateError as error:
            return str(error)

    first = Trainer(Noting(), settings("run"), train_dataset=numbers(3), callbacks=[SaveInsideAStep()])
    first.train()
    found = {"inside a step": outcome(numbers(3)), "unbroken": first.model.batches}
    stepped = train(numbers(7), "run/checkpoint-1", max_steps=9)
    found["by steps"] = stepped.state.global_step
    found["seed"] = outcome(numbers(3, seed=1))
    found["seed, ignored"] = outcome(numbers(3, seed=1), ignore_data_skip=True)
    Path(shutil.copytree("run/checkpoint-1", "stock"), "avfeed_loader.json").unlink()
    return found | {"stock": outcome(numbers(3), "stock")}


class Sentences:
    """Token rows of many lengths, each beginning with its own number. One cannot be loaded."""

    def __init__(self, count):
        self.sizes = np.arange(count) % 7 + 2

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, item):
        if item == 0:
            raise avfeed.MediaError("first", "damaged")
        return {"input_ids": (np.arange(self.sizes[item]) * 5 + item - 1) % 127 + 1}


def with_labels(batch, rng):
    return batch | {"labels": np.where(batch["input_ids"] == 0, -100, batch["input_ids"])}


def language_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=128, use_cache=False, **sizes))


def sentences(count, **options):
    return avfeed.Loader(Sentences(count), max_tokens=40, sizes="sizes", transform=with_labels, workers=0, **options)


def mean_loss(model, count):
    """Over all tokens of the good sentences, in one batch."""
    data = Sentences(count)
    rows = [torch.from_numpy(data[item]["input_ids"]) for item in range(1, count)]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return model(tokens, labels=tokens.masked_fill(tokens == 0, -100)).loss


class Both(Trainer, transformers.Seq2SeqTrainer):
    """With its own loss, which must not bring filler back in."""

    def compute_loss(self, *arguments, **options):
        return transformers.Trainer.compute_loss(self, *arguments, **options)


def language_model_on_ranks():
    """Take one optimizer step over a whole epoch, and evaluate. Returns what was found and what was expected."""
    options = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "optim": "sgd", "max_grad_norm": 0}
    args = transformers.Seq2SeqTrainingArguments(
        "run", num_train_epochs=1, gradient_accumulation_steps=4, learning_rate=1.0, **options
    )
    loader, evaluations = sentences(20, step_multiple=4), {"all": sentences(102, shuffle=False)}
    assert len(loader) == 4
    evaluations["replicated"] = sentences(102, shuffle=False, world_size=1)
    trainer = Both(language_model(), args, train_dataset=loader, eval_dataset=evaluations)
    filler = sum(not batch["valid"].any() for batch in islice(loader, 4))
    trainer.train()
    expected = language_model()
    mean_loss(expected, 20).backward()
    torch.optim.SGD(expected.parameters(), lr=1.0).step()
    pairs = zip(trainer.model.parameters(), expected.parameters(), strict=True)
    predicted = trainer.predict(evaluations["all"])
    found = {
        "filler": filler,
        "weight error": max((ours - theirs).abs().max().item() for ours, theirs in pairs),
        "metrics": trainer.evaluate(),
        "expected loss": mean_loss(expected, 102).item(),
        "items": predicted.label_ids[:, 0].tolist(),
        "predictions": len(predicted.predictions),
    }
    args.batch_eval_metrics = True
    try:
        trainer.evaluate()
    except ValueError as error:
        found["batch_eval_metrics"] = str(error)
    return found


class NotingAnyBatch(Noting):
    def forward(self, index, return_loss=True):
        return super().forward(index)


def in_two_seconds(split, start_time, **counts):
    with mock.patch.object(transformers.trainer_utils, "time", mock.Mock(time=lambda: 2.0)):
        return transformers.trainer_utils.speed_metrics(split, 0.0, **counts)


def rates():
    """For each case, the samples and steps that the Trainer's rates stand for, on a clock that always shows 2 s."""

    def loader(**options):
        return avfeed.Loader(range(25), workers=0, **options)

    def counts(metrics, prefix):
        return 2 * metrics[f"{prefix}_samples_per_second"], 2 * metrics[f"{prefix}_steps_per_second"]

    def trained(data, checkpoint=None, **options):
        trainer = Trainer(Noting(), settings("run", **options), train_dataset=data)
        return counts(trainer.train(checkpoint).metrics, "train")

    budget = avfeed.Loader(Sentences(20), max_tokens=40, sizes="sizes", workers=0)
    with mock.patch.object(transformers.trainer, "speed_metrics", in_two_seconds):
        found = {
            "one row": trained(loader(batch_size=1), max_steps=5, gradient_accumulation_steps=1),
            "accumulated": trained(loader(batch_size=3), max_steps=2, save_strategy="steps", save_steps=1),
            "resumed": trained(loader(batch_size=3), "run/checkpoint-1", max_steps=2),
            "past an epoch": trained(loader(batch_size=5, remainder="pad"), max_steps=2, gradient_accumulation_steps=9),
            "epochs": trained(loader(batch_size=4, remainder="drop"), gradient_accumulation_steps=9),
            "budget": trained(budget, gradient_accumulation_steps=9),
            "replicated": trained(loader(batch_size=1, rank=0, world_size=1), max_steps=5),
        }
        trainer, held_out = Trainer(NotingAnyBatch(), settings("run")), loader(batch_size=1, shuffle=False)
        found["evaluated"] = counts(trainer.evaluate(held_out), "eval")
        found["logged"] = counts(trainer.state.log_history[-1], "eval")
        found["predicted"] = counts(trainer.predict(held_out).metrics, "test")
    return found
