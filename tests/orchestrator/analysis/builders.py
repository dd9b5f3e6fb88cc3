"""Small runs for the tests of analysis."""

import numpy as np

from orchestrator.record.run import Environment, Epoch, RankPlace, Run, WarningCount
from scripts.benchmarks.simulated_runs import epoch_of


def epoch(number, own, wait=0.0, transfer=0.0, steps=30, ranks=1, **fields):
    """`own` includes `wait`. Each is a number, a value for each rank, or an array of steps by ranks."""
    own, wait = (np.broadcast_to(np.array(value, dtype=float), (steps, ranks)) for value in (own, wait))
    built = epoch_of(number, own, wait, np.full(steps, transfer))
    vars(built).update(fields)
    return built


def trial(epochs=None, vendor="cpu", workload="python", settings=None, **fields):
    epochs = [epoch(number, 0.02) for number in (1, 2, 3)] if epochs is None else epochs
    ranks = epochs[0].ranks.rank if epochs else [0]
    defaults = {
        "id": "t1",
        "sweep": "s",
        "status": "failed" if "failure" in fields else "succeeded",
        "config": {"precision": "fp32", "workload": {"name": workload, **(settings or {})}},
        "ranks": [RankPlace(rank, f"node{rank}", "cpu") for rank in ranks],
        "environment": Environment(vendor=vendor),
    }
    return Run(**defaults | fields, epochs=epochs)


def log(*epochs, **fields):
    return Run("train.log", format="imagenet", epochs=list(epochs), **fields)


def printed(number, seconds, every=10, **fields):
    """An epoch of a log that prints every tenth step."""
    numbers = [1 + every * line for line in range(len(seconds))]
    return Epoch(number, step_seconds=list(seconds), step_numbers=numbers, **fields)


def warning(warning_id, severity, line=1, example=None):
    return WarningCount(warning_id, severity, 1, example or f"text of {warning_id}", first_line=line)


def point(step_seconds, params, sweep="s", batch=32, gpus=None, fixed=None, losses=(2.0, 1.0), **fields):
    """One trial for each step time. Keys of `params` are swept; those of `fixed` are only configured."""
    config, choices = {"workload": {"name": "python"}}, {}
    for key, value in (params | (fixed or {})).items():
        if key in ("target", "env"):
            choices[key], key = value, f"{key}.name"
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    environment = fields.pop("environment", {})
    return [
        trial(
            [
                epoch(number, seconds, steps=4, samples=batch and 4 * batch, metrics={"loss": loss})
                for number, loss in enumerate(losses, 1)
            ],
            id=f"{params}{fixed}{environment}{repeat}",
            sweep=sweep,
            params=params,
            choices=choices,
            config=config,
            environment=Environment(**{"vendor": "cuda", "gpus": gpus} | environment),
            **fields,
        )
        for repeat, seconds in enumerate(step_seconds)
    ]
