"""The SDR improvement of each command: its mean and minimum over several seeds."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soundfile
from cases import PEER_RUNS
from mixtures import Mixture
from peer import create_stft
from scipy.signal import resample_poly
from trial import Trial, TrialFactory

from icasep.arrays import Array
from icasep.dsp.metrics import InnerProducts, compute_matched_scores
from icasep.threads import count_usable_cores

HEADINGS = ["Recording", "Run", "Mean SDRi, dB", "Worst"]
IDEAL_MASK, IDEAL_WINDOW_SECONDS = "ideal mask", 0.125
OUTPUT_PATTERNS = ["all.wav", "source_*.wav", "speaker_*.wav"]
MAX_DELAY_SECONDS, UPSAMPLING_FACTOR = 0.02, 64


def generate_rows(
    mixture: Mixture, names: list[str], factory: TrialFactory, seeds: range
) -> Iterator[list[str]]:
    def score_seed(seed: int) -> list[float]:
        with factory.create_trial(mixture, seed, scored=True) as trial:
            return [score_run(trial, name, factory) for name in [*names, IDEAL_MASK]]

    with ThreadPoolExecutor(count_usable_cores()) as pool:
        improvements = dict(
            zip([*names, IDEAL_MASK], np.transpose(list(pool.map(score_seed, seeds))), strict=True)
        )
    for name, values in improvements.items():
        yield [name, f"{values.mean():.1f}", f"{values.min():.1f}"]


def score_run(trial: Trial, name: str, factory: TrialFactory) -> float:
    """The SDR improvement in dB. A failed run scores 0, and is reported on stderr."""
    try:
        if name == IDEAL_MASK:
            outputs = apply_ideal_mask(trial)
        elif name in PEER_RUNS:
            run_cached = factory.cache.cache(compute_peer_outputs, ignore=["trial"])
            outputs = run_cached(trial, name, (trial.mixture, trial.scene.mix))
        else:
            trial.run_command(name)
            outputs = read_outputs(trial)
    except subprocess.CalledProcessError:
        return 0
    if not np.isfinite(outputs).all():
        print(f"failed: {name} wrote non-finite samples", file=sys.stderr)
        return 0
    return compute_improvement(trial, outputs)


def compute_peer_outputs(trial: Trial, name: str, cache_key: object) -> Array:
    trial.run_command(name)
    return read_outputs(trial)


def read_outputs(trial: Trial) -> Array:
    """(outputs, samples), from the last command."""
    output_directory, sample_count = trial.directory / "out", len(trial.scene.mix)
    files = sorted(file for pattern in OUTPUT_PATTERNS for file in output_directory.rglob(pattern))
    arrays = [
        soundfile.read(file, sample_count, always_2d=True, fill_value=0)[0].T for file in files
    ]
    outputs = np.vstack(arrays)
    if trial.mixture.scene_type == "recorders":
        outputs = np.array([compensate_delay(output, trial) for output in outputs])
    return outputs


def compute_improvement(trial: Trial, outputs: Array) -> float:
    """The mean gain in SI-SDR over the best channel; a speaker with no output counts as 0 dB."""
    speaker_count, _, channels = trial.scene.images.shape
    products = InnerProducts(channels, speaker_count, len(outputs) + channels)
    products.add_block(
        trial.scene.images.transpose(2, 0, 1).astype(float), np.vstack([outputs, trial.scene.mix.T])
    )
    scores = compute_matched_scores(products, [""] * speaker_count, [""] * len(outputs))
    return float(np.mean([score.sdr_improvement or 0 for score in scores]))


def apply_ideal_mask(trial: Trial) -> Array:
    """Apply the oracle Wiener mask to each speaker's loudest channel."""
    stft, outputs = create_stft(IDEAL_WINDOW_SECONDS, trial.mixture.rate), []
    for speaker, channel in enumerate(trial.scene.images.std(axis=1).argmax(axis=1)):
        powers = stft.spectrogram(trial.scene.images[..., channel]) + 1e-30
        residual = trial.scene.mix[:, channel] - trial.scene.images[..., channel].sum(axis=0)
        total_power = powers.sum(axis=0) + stft.spectrogram(residual)
        masked = stft.stft(trial.scene.mix[:, channel]) * powers[speaker] / total_power
        outputs.append(stft.istft(masked, k1=len(trial.scene.mix)))
    return np.array(outputs)


def compensate_delay(output: Array, trial: Trial) -> Array:
    """Remove the delay: with separate recorders, start offset and path delay are ambiguous."""
    max_lag, spectrum = round(MAX_DELAY_SECONDS * trial.mixture.rate), np.fft.rfft(output)
    close_images = np.einsum("ktk->kt", trial.scene.images)
    correlations = np.fft.irfft(np.fft.rfft(close_images) * spectrum.conj(), len(output))
    upsampled = resample_poly(
        correlations[:, np.arange(-max_lag, max_lag)], UPSAMPLING_FACTOR, 1, axis=1
    )
    lag = np.abs(upsampled).max(axis=0).argmax() / UPSAMPLING_FACTOR - max_lag
    shift = np.exp(-2j * np.pi * lag * np.fft.rfftfreq(len(output)))
    return np.fft.irfft(spectrum * shift, len(output))
