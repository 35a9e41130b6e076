"""`icasep methods`, generated from the method catalogue."""

from icasep.catalog import METHODS, get_default_method
from icasep.settings import CHOICES, format_flag

OPTION_USAGE = {"step": "--step SIZE", "lags": "--lags 1,2,8", "lag_zero": "--no-lag-zero"}


def run_methods() -> None:
    """List the methods: what each assumes, and when to choose it."""
    for method in METHODS.values():
        default = ", the default" if method == get_default_method(method.mixing) else ""
        print(f"{method.name} ({method.mixing} mixing{default})")
        print(f"  Assumes:  {method.assumptions}")
        print(f"  Best for: {method.use_case}")
        for index, name in enumerate(method.options):
            print(f"  {'' if index else 'Options:':9} {_format_usage(name)}")
        print()
    print("Choose one with: icasep separate --method NAME. An option's first value is its default.")


def _format_usage(name: str) -> str:
    if name in CHOICES:
        return f"{format_flag(name)} {'|'.join(CHOICES[name])}"
    return OPTION_USAGE.get(name, format_flag(name))
