"""Write a mixture to a temporary directory, and time commands on it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cases import SETUP_COMMANDS, get_command
from joblib import Memory
from mixtures import Mixture, Scene, generate_scene

# A small parent, because a child's peak memory starts from that of the process that forked it.
TIMER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
if subprocess.call(sys.argv[1], shell=True, stdout=subprocess.DEVNULL):
    sys.exit("failed: " + sys.argv[1])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Trial:
    mixture: Mixture
    directory: Path
    scene: Scene
    environment: dict[str, str]

    def run_setup(self, name: str) -> None:
        if name in SETUP_COMMANDS:
            self._run_timed(SETUP_COMMANDS[name])

    def run_command(self, name: str) -> tuple[float, float]:
        """Return the wall time of the process in seconds, and its peak memory in MB."""
        shutil.rmtree(self.directory / "out", ignore_errors=True)
        (self.directory / "out").mkdir()
        os.sync()
        seconds, peak = map(float, self._run_timed(get_command(name)).split())
        return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)

    def _run_timed(self, command: str) -> bytes:
        args = [sys.executable, "-S", "-c", TIMER_SCRIPT, command]
        return subprocess.check_output(args, cwd=self.directory, env=os.environ | self.environment)


@dataclass(frozen=True)
class TrialFactory:
    speech_directory: Path | None
    cache: Memory

    @contextmanager
    def create_trial(self, mixture: Mixture, seed: int, scored: bool) -> Iterator[Trial]:
        environment = {"INPUT": mixture.arguments, "SOURCE_COUNT": str(mixture.speaker_count)}
        if scored:  # scored trials run in parallel
            environment["OPENBLAS_NUM_THREADS"] = "1"
        scene = self.cache.cache(generate_scene)(mixture, self.speech_directory, seed, scored)
        with tempfile.TemporaryDirectory() as directory:
            mixture.write_files(Path(directory), scene)
            yield Trial(mixture, Path(directory), scene, environment)
