"""How often diagnosis finds an injected fault, and how often it raises a false alarm. Seeded; no timing is taken."""

import argparse
import sys
from collections import Counter

from orchestrator.analysis.diagnosis import diagnose
from scripts.benchmarks.simulated_runs import FAULTS, simulated_run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each row")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    options = parser.parse_args()
    print(f"{'fault':<20}{'bursts':<8}{'found':>7}{'false':>7}  false alarms")
    for fault in (None, *FAULTS):
        for bursts in (False, True):
            seeds = range(options.seed, options.seed + options.runs)
            causes = [{found.cause for found in diagnose(simulated_run(seed, fault, bursts=bursts))} for seed in seeds]
            wrong = [each - {fault} for each in causes]
            found = f"{sum(fault in each for each in causes) / options.runs:.1%}" if fault else ""
            alarms = ", ".join(
                f"{cause} {count}" for cause, count in Counter(c for each in wrong for c in each).items()
            )
            share = sum(map(bool, wrong)) / options.runs
            print(f"{fault or 'none':<20}{'yes' if bursts else 'no':<8}{found:>7}{share:>7.1%}  {alarms}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
