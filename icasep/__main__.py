"""The entry point: process settings that must precede the slow imports."""

import ctypes
import gc
import os
import signal
import sys
from contextlib import suppress

lazy from icasep.cli.main import main as run_cli

# glibc's M_ARENA_MAX, M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
MALLOC_OPTIONS = {-8: 1, -1: 1 << 30, -3: 32 << 20}
# Every top-level import in these packages is made lazy, because imports are most of a short run.
# The numerical and codec libraries are excluded: they rely on the side effects of imports.
LAZY_PACKAGES = sys.stdlib_module_names | {
    "annotated_types", "icasep", "pydantic", "pydantic_core", "rich", "typer", "typing_extensions",
    "typing_inspection",
}  # fmt: skip


def _is_import_lazy(importer: str | None, imported: str, names: tuple[str, ...] | None) -> bool:
    return (importer or "").partition(".")[0] in LAZY_PACKAGES


def configure_performance() -> None:
    """Tune BLAS, the garbage collector and malloc. Call it before numpy is imported."""
    # icasep runs its own threads, on matrices too small for BLAS threads to help.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"
    # Imports allocate many objects and create no garbage.
    gc.set_threshold(100_000)
    # By default glibc unmaps large freed blocks, and each reallocation then causes page faults.
    with suppress(AttributeError, TypeError):
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def main() -> None:
    # Until there is something to clean up, SIGINT terminates the process directly.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    configure_performance()
    sys.set_lazy_imports_filter(_is_import_lazy)
    sys.set_lazy_imports("all")
    try:
        run_cli()
    finally:
        gc.freeze()  # skips a 20 ms garbage collection at interpreter shutdown


if __name__ == "__main__":
    main()
