"""How often compare's intervals cover the truth, and how often it calls equal sides different. Seeded."""

import argparse
import sys

from scripts.benchmarks.simulated_ratios import NOISES, rates

REPEATS = ((3, 3), (5, 5), (10, 10), (3, 10))
LEAST_COVERED, MOST_DIFFERENT = 0.93, 0.07


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=2000, help="for each cell")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("covered / called different, by the repeats of the two sides")
    print(" " * 24 + "".join(f"{f'{first} and {second}':>16}" for first, second in REPEATS))
    met = True
    for name, noise in NOISES.items():
        cells = [rates(noise, repeats, options.comparisons, options.seed) for repeats in REPEATS]
        met &= all(covered >= LEAST_COVERED and different <= MOST_DIFFERENT for covered, different in cells)
        print(f"{name:<24}" + "".join(f"{f'{covered:.1%} / {different:.1%}':>16}" for covered, different in cells))
    print(f"targets (at least {LEAST_COVERED:.0%}, at most {MOST_DIFFERENT:.0%}): {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
