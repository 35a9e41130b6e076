"""`icasep stability`."""

from itertools import combinations, combinations_with_replacement
from pathlib import Path
from typing import Annotated

from typer import Argument

import icasep
from icasep.cli.terminal import print_table
lazy from icasep.bss.ica.stability import GAMMA_TOLERANCE, Stability

ANALYTIC_GAMMA_TOLERANCE = 1e-4  # of the built-in densities, which have no sampling error
LEGEND = """
A score separates a pair whose gammas multiply to more than 1. Its rate is then positive: with a
step of mu, a small leak shrinks tenfold in about 2.3 / (mu * rate) steps."""


def run_stability(
    sources: Annotated[
        list[Path] | None,
        Argument(help="Audio files of unmixed sources. Default: four densities.", readable=False),
    ] = None,
) -> None:
    """Show which sources each Infomax score can separate, and how fast."""
    table = icasep.gamma_table(sources or ())
    names = [Path(name).name for name in table.names]
    names = names if len(set(names)) == len(names) else table.names
    gammas = {
        name: [f"{gamma:.3f}" for gamma in result.gammas] for name, result in table.scores.items()
    }
    if sources:  # one row per file, because the names are long
        print_table([["gamma", *gammas], *zip(names, *gammas.values(), strict=True)])
    else:
        print_table([["gamma", *names], *([name, *row] for name, row in gammas.items())])
    # No method runs one branch of the extended score alone.
    rules = {name: result for name, result in table.scores.items() if "k =" not in name}
    generate_pairs = combinations if sources else combinations_with_replacement
    tolerance = GAMMA_TOLERANCE if sources else ANALYTIC_GAMMA_TOLERANCE
    rows = [
        [
            f"{names[i]} + {names[j]}",
            *(_format_rate(result, (i, j), tolerance) for result in rules.values()),
        ]
        for i, j in generate_pairs(range(len(names)), 2)
    ]
    if rows:
        print()
        print_table([["rate", *rules], *rows])
    print(LEGEND)


def _format_rate(result: Stability, pair: tuple[int, int], tolerance: float) -> str:
    excess = result.compute_gamma_product(pair) - 1
    state = "marginal" if abs(excess) < tolerance else "stable" if excess > 0 else "unstable"
    return f"{state} {round(result.rates[pair], 3) + 0.0:+.3f}"
