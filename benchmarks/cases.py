"""The benchmark cases: each mixture, and the shell commands that run on it."""

import shlex
import sys
from pathlib import Path

from mixtures import Mixture
from peer import PEERS

from icasep.catalog import METHODS

PYTHON = shlex.quote(sys.executable)
ICASEP = f"{PYTHON} -m icasep separate --quiet"
PEER = f"{PYTHON} {shlex.quote(str(Path(__file__).with_name('peer.py').resolve()))}"
API_SCRIPT = (
    "import icasep, soundfile; audio, rate = soundfile.read('mix.wav', dtype='float32'); "
    "soundfile.write('out/all.wav', icasep.separate(audio, rate).sources, rate, 'FLOAT')"
)
PEER_RUNS = [*PEERS, "nara_wpe+AuxIVA"]
GUIDE, DEREVERB = "icasep --guide guide.txt", "icasep --dereverb"
NOISE_REDUCTION, MIXDOWN = "icasep --noise-reduction 12", "icasep --mixdown out/mix.mp3"
CLIP_COUNT = 100
PIPE, LIVE, FROM_PYTHON = "icasep, pipe", "icasep, pipe --live", "icasep, API"
BATCHES = [f"icasep, {CLIP_COUNT} files, --jobs {jobs}" for jobs in (1, 2)]

# The working directory contains the recording, named by $INPUT, and an empty out/.
COMMANDS = {
    PIPE: f"cat mix.wav | {ICASEP} - -o - > out/all.wav",
    LIVE: f"cat mix.wav | {ICASEP} - -o - --live > out/all.wav",
    FROM_PYTHON: f"{PYTHON} -c {shlex.quote(API_SCRIPT)}",
    "icasep --model": f"{ICASEP} $INPUT -o out --model model",
    **{name: f"{ICASEP} clips -o out --jobs {jobs}" for jobs, name in enumerate(BATCHES, 1)},
    **{name: f"{PEER} {name} mix.wav out $SOURCE_COUNT" for name in PEER_RUNS},
}
SETUP_COMMANDS = {
    "icasep --model": f"{ICASEP} $INPUT -o fitted --save-model model",
    BATCHES[0]: f"mkdir clips; seq {CLIP_COUNT} | xargs -I K cp mix.wav clips/K.wav",
}


def get_command(name: str) -> str:
    """A name that is not in COMMANDS is `icasep` followed by its options."""
    return COMMANDS.get(name) or f"{ICASEP} $INPUT -o out {name.removeprefix('icasep')}"


def list_method_runs(mixing_type: str) -> list[str]:
    """A run name for each method of `mixing_type` except the default."""
    names = [method.name for method in METHODS.values() if method.mixing == mixing_type]
    return [f"icasep --method {name}" for name in names[1:]]


# cACGMM and FastMNMF2 take 40 s per seed, so each runs on one case.
QUALITY_CASES = {
    Mixture("conversation", 4, 2, 30): ["icasep"],
    Mixture("conversation", 4, 2, 30, motion="seated"): ["icasep", PIPE, GUIDE, "cACGMM"],
    Mixture("conversation", 3, 4, 30, motion="walking"): ["icasep", GUIDE, "AuxIVA"],
    Mixture("tracks", 3, 3, 30): ["icasep"],
    Mixture("tracks", 3, 3, 30, motion="seated"): ["icasep", "FastMNMF2"],
    Mixture("recorders", 2, 2, 30): ["icasep"],
    Mixture("hall", 1, 2, 20): [DEREVERB, "nara_wpe"],
    Mixture("hall", 3, 6, 30): ["icasep", DEREVERB, "nara_wpe+AuxIVA"],
    Mixture("room", 2, 2, 15): ["icasep", LIVE, *list_method_runs("room"), "AuxIVA"],
    Mixture("room", 2, 2, 15, suffix="mp3"): ["icasep"],
    Mixture("room", 3, 3, 15): ["icasep", "AuxIVA"],
    Mixture("panned", 3, 2, 15): ["icasep"],
    Mixture("panned", 4, 4, 15): ["icasep", LIVE, *list_method_runs("instant"), "FastICA"],
}
# Whisper reads 30 s, which must cover all of a speaker's turns.
TRANSCRIPTION_CASES = {
    Mixture("conversation", 3, 2, 60, motion="seated"): ["icasep", DEREVERB, NOISE_REDUCTION],
    Mixture("hall", 3, 2, 60): ["icasep", DEREVERB, NOISE_REDUCTION],
    Mixture("tracks", 3, 3, 60, motion="seated"): ["icasep", DEREVERB],
}

# The first command of each is the baseline for the others.
FEATURE_RUNS = [GUIDE, DEREVERB, NOISE_REDUCTION, MIXDOWN]
SPEED_CASES = {
    Mixture("panned", 4, 4, 15): ["icasep", "FastICA"],
    Mixture("panned", 4, 4, 300, 48000): ["icasep", PIPE, LIVE, FROM_PYTHON, "copy", "FastICA"],
    Mixture("panned", 2, 2, 3): BATCHES,
    Mixture("room", 2, 2, 15): ["icasep", "AuxIVA", "FastMNMF2"],
    Mixture("room", 3, 3, 120): ["icasep", PIPE, "AuxIVA"],
    Mixture("room", 3, 16, 15): ["icasep"],
    Mixture("room", 2, 2, 300, 48000): ["icasep", PIPE, "icasep --model", "icasep --html", "copy"],
    Mixture("conversation", 4, 2, 60, motion="seated"): ["icasep", PIPE, LIVE, *FEATURE_RUNS],
    Mixture("tracks", 3, 3, 60, motion="seated"): ["icasep", "AuxIVA"],
    Mixture("recorders", 2, 2, 60): ["icasep"],
    Mixture("hall", 1, 2, 20): [DEREVERB, "nara_wpe"],
    Mixture("hall", 3, 6, 30): [DEREVERB, "nara_wpe"],
}
# Each pair differs tenfold in length, which shows whether memory grows.
LONG_CASES = {
    Mixture(scene_type, speaker_count, 2, seconds, 48000): ["icasep"]
    for scene_type, speaker_count in [("panned", 2), ("conversation", 4)]
    for seconds in (720, 7200)
}
