"""A disk cache for results that do not depend on icasep: scenes, peers' scores and transcripts."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from joblib import Memory

# joblib tracks only the code of a cached function, and not the code that it calls.
SOURCE_FILES = ["mixtures.py", "motion.py", "peer.py", "rooms.py", "../samples/synth.py"]
LIBRARIES = ["mne", "nara_wpe", "pyroomacoustics", "scikit-learn", "ssspy"]


def open_cache(directory: Path | None) -> Memory:
    """If `directory` is None, nothing is cached."""
    if directory is None:
        return Memory(None)
    digest = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for name in SOURCE_FILES:
        digest.update((Path(__file__).parent / name).read_bytes())
    return Memory(directory / digest.hexdigest()[:12], verbose=0)
