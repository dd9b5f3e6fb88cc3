"""Comparisons of simulated trials whose true ratio is known."""

import random
from collections.abc import Callable

from orchestrator.analysis.compare.ratio import ratio_of

Noise = Callable[[random.Random], float]  # a factor on a trial's time

NOISES: dict[str, Noise] = {
    "log-normal 5%": lambda chance: chance.lognormvariate(0, 0.05),
    "log-normal 30%": lambda chance: chance.lognormvariate(0, 0.3),
    "exponential delay": lambda chance: 1 + chance.expovariate(1 / 0.15),
    "Pareto delay": lambda chance: chance.paretovariate(4),
    "1 in 10 twice as slow": lambda chance: chance.lognormvariate(0, 0.03) * (2 if chance.random() < 0.1 else 1),
}


def rates(noise: Noise, repeats: tuple[int, int], comparisons: int, seed: int) -> tuple[float, float]:
    """The share of intervals that cover a true speed-up of 1.3, and the share of equal sides called different."""
    chance = random.Random(seed)
    covered = different = 0
    for _ in range(comparisons):
        baseline, faster, equal = ([noise(chance) for _ in range(count)] for count in (*repeats, repeats[1]))
        ratio = ratio_of(baseline, [seconds / 1.3 for seconds in faster], higher_is_better=False)
        covered += ratio.low is not None and ratio.high is not None and ratio.low <= 1.3 <= ratio.high
        different += ratio_of(baseline, equal, higher_is_better=False).verdict in ("faster", "slower")
    return covered / comparisons, different / comparisons
