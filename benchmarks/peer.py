"""Separate a file with another library: peer.py NAME MIXTURE OUTPUT_DIRECTORY SOURCE_COUNT."""

import sys
import warnings
from pathlib import Path

import numpy as np
import soundfile
from numpy import ndarray as Array

# Lazy, so that a peer's time includes only the imports that it needs.
lazy import pyroomacoustics
lazy from mne.preprocessing import infomax
lazy from nara_wpe.wpe import wpe_v8
lazy from scipy.signal import ShortTimeFFT, get_window
lazy from sklearn.decomposition import FastICA
lazy from ssspy.bss.cacgmm import CACGMM

ITERATION_COUNT = 50
WINDOW_SECONDS = {"AuxIVA": 0.5, "FastMNMF2": 0.25, "cACGMM": 0.125, "nara_wpe": 0.032}
WPE_TAP_COUNT, WPE_MAX_FILTER_LENGTH = 30, 60  # per channel, and over all channels


def copy_channels(audio: Array, source_count: int) -> Array:
    """The baseline for I/O time."""
    return audio.T[:source_count]


def run_fastica(audio: Array, source_count: int) -> Array:
    return FastICA(n_components=source_count, random_state=1).fit_transform(audio).T


def run_infomax(audio: Array, source_count: int) -> Array:
    whitened = np.linalg.svd(audio - audio.mean(axis=0), full_matrices=False)[0][:, :source_count]
    whitened *= np.sqrt(len(whitened))
    return infomax(whitened, rng=1, verbose="error") @ whitened.T


# From (channels, bins, frames) spectra, these return each source's image at its loudest channel.


def run_auxiva(spectra: Array, source_count: int) -> Array:
    outputs = pyroomacoustics.bss.auxiva(
        spectra.T.copy(), source_count, ITERATION_COUNT, proj_back=False, model="gauss"
    ).T
    energy = np.vecdot(outputs, outputs).real + 1e-30
    gains = np.vecdot(outputs[:, None], spectra) / energy[:, None]  # (sources, channels, bins)
    loudest = np.vecdot(np.abs(gains) ** 2, energy[:, None]).argmax(axis=1)
    return outputs * gains[range(source_count), loudest, :, None]


def run_fastmnmf2(spectra: Array, source_count: int) -> Array:
    np.random.seed(0)
    images = pyroomacoustics.bss.fastmnmf2(
        spectra.T.copy(), source_count, ITERATION_COUNT, mic_index="all"
    )
    return _select_loudest_channels(images.transpose(3, 0, 2, 1))


def run_cacgmm(spectra: Array, source_count: int) -> Array:
    mixture = CACGMM(source_count, record_loss=False, rng=np.random.default_rng(0))
    mixture(spectra + 1e-9, n_iter=ITERATION_COUNT)
    return _select_loudest_channels(mixture.posterior[:, None] * spectra)


def run_wpe(spectra: Array, source_count: int) -> Array:
    """Return every channel, dereverberated and not separated."""
    tap_count = min(WPE_TAP_COUNT, WPE_MAX_FILTER_LENGTH // len(spectra))
    return wpe_v8(spectra.swapaxes(0, 1), taps=tap_count, delay=3, iterations=3).swapaxes(0, 1)


def _select_loudest_channels(images: Array) -> Array:
    return np.array([image[np.linalg.norm(image, axis=(1, 2)).argmax()] for image in images])


PEERS = {
    "copy": copy_channels,
    "FastICA": run_fastica,
    "Infomax": run_infomax,
    "AuxIVA": run_auxiva,
    "FastMNMF2": run_fastmnmf2,
    "cACGMM": run_cacgmm,
    "nara_wpe": run_wpe,
}


def create_stft(window_seconds: float, rate: int) -> ShortTimeFFT:
    size = 1 << round(np.log2(window_seconds * rate))
    return ShortTimeFFT(get_window("hann", size), size // 4, rate)


def run_peer(name: str, audio: Array, rate: int, source_count: int) -> Array:
    """`name` is a key of PEERS, or several joined by "+", which run in sequence."""
    if "+" in name:
        first_name, name = name.rsplit("+", 1)
        audio = run_peer(first_name, audio, rate, source_count).T
    if name not in WINDOW_SECONDS:
        return PEERS[name](audio, source_count)
    stft = create_stft(WINDOW_SECONDS[name], rate)
    return stft.istft(PEERS[name](stft.stft(audio.T), source_count), k1=len(audio))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, mixture, output_directory, source_count = sys.argv[1:]
    samples, sample_rate = soundfile.read(mixture, dtype="float32" if name == "copy" else "float64")
    for number, source in enumerate(run_peer(name, samples, sample_rate, int(source_count)), 1):
        soundfile.write(
            Path(output_directory, f"source_{number}.wav"), source, sample_rate, subtype="FLOAT"
        )
