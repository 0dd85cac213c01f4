"""The long run of tests/fuzz: certificates of random models, checked by brute force.

The exit status is 1 if any case fails. `--kind KIND --seed SEED` reruns and prints one case.
"""

import argparse
import os
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from pprint import pprint

# The libraries read these on import. The package tests/fuzz must precede this file on the path.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ISOPERIM_THREADS="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from common import show
from fuzz.cases import generate_case
from fuzz.checks import run_case
from fuzz.models import KINDS

STATUSES = ("certified", "opaque", "refused", "skipped")
HEADERS = [
    "kind",
    "cases",
    *STATUSES,
    "certified rows",
    "grid points",
    "undecided rows",
    "failures",
]
REASON_LENGTH = 110


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000, help="the number of cases")
    parser.add_argument("--first-seed", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--jobs", type=int, default=2, help="the number of processes")
    parser.add_argument("--kind", nargs="+", choices=list(KINDS), default=list(KINDS))
    parser.add_argument("--seed", type=int, help="run only this seed, and print its case")
    parser.add_argument("--verbose", action="store_true", help="print every case's outcome")
    return parser.parse_args()


def run_cases(kinds, seeds, job_count):
    """Yield an outcome for each seed. The seed also selects the kind."""
    seed_kinds = [kinds[seed % len(kinds)] for seed in seeds]
    if job_count == 1:
        yield from map(run_case, seed_kinds, seeds, strict=True)
        return
    with ProcessPoolExecutor(job_count, get_context("spawn")) as pool:
        yield from pool.map(run_case, seed_kinds, seeds, chunksize=8)


def summarize_outcomes(name, outcomes):
    status_counts = Counter(outcome.status for outcome in outcomes)
    return [
        name,
        len(outcomes),
        *(status_counts[status] for status in STATUSES),
        sum(outcome.certified_row_count for outcome in outcomes),
        sum(outcome.point_count for outcome in outcomes),
        sum(outcome.undecided_row_count for outcome in outcomes),
        sum(bool(outcome.failures) for outcome in outcomes),
    ]


def show_reasons(outcomes):
    """Group the reasons for missing certificates, ignoring their numbers and quoted names."""
    groups = {}
    for outcome in outcomes:
        if outcome.reason:
            reason = re.sub(r"'[^' ]*'|\d[\d.,e+-]*", "_", outcome.reason)[:REASON_LENGTH]
            groups.setdefault((outcome.status, reason), []).append(outcome)
    rows = [
        [status, len(group), f"{group[0].kind} {group[0].seed}", reason]
        for (status, reason), group in sorted(groups.items())
    ]
    show("Reasons for missing certificates", ["status", "cases", "first case", "reason"], rows)


def main():
    arguments = parse_arguments()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.cases)
    if arguments.seed is not None:
        kind = arguments.kind[arguments.seed % len(arguments.kind)]
        pprint(outcome := run_case(kind, arguments.seed), width=100)
        pprint(generate_case(kind, arguments.seed), width=100)
        return int(bool(outcome.failures))

    start, outcomes = time.perf_counter(), []
    for outcome in run_cases(arguments.kind, seeds, arguments.jobs):
        outcomes.append(outcome)
        if arguments.verbose:
            print(outcome, flush=True)
        for failure, details in outcome.failures.items():
            print(f"--kind {outcome.kind} --seed {outcome.seed}: {failure}: {details}", flush=True)
    rows = [
        summarize_outcomes(kind, [outcome for outcome in outcomes if outcome.kind == kind])
        for kind in arguments.kind
    ]
    title = f"{len(outcomes)} cases in {time.perf_counter() - start:.0f} s"
    show(title, HEADERS, [*rows, summarize_outcomes("all", outcomes)])
    show_reasons(outcomes)
    failure_counts = Counter(failure for outcome in outcomes for failure in outcome.failures)
    show("Failures", ["type", "cases"], failure_counts.most_common())
    return int(bool(failure_counts))


if __name__ == "__main__":
    sys.exit(main())
