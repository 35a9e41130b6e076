"""The command line's progress bar."""

import sys
from typing import Any

from icasep import progress


class ProgressBar(progress.ProgressBar):
    """Drawn only if `enabled` and stderr is a terminal."""

    def __init__(self, enabled: bool, **options: Any) -> None:
        super().__init__(disable=not (enabled and sys.stderr.isatty()), **options)
