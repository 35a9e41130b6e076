"""The fixed room filter on narrowband sources, where small perturbations used to change its SDR."""

import numpy as np
import synth
from support import compute_sdr

from icasep import Settings
from icasep.bss.interface import Excerpts
from icasep.bss.iva import convolutive
from icasep.dsp.fir import convolve
from icasep.dsp.spatial import project_back

RATE, SECONDS = 8000, 8
TRIMMED_SAMPLES = int(0.11 * RATE)


def compute_perturbed_sdrs(sources):
    """Return the mean SDR in a room, and that after trimming and reversing the channels."""
    original = synth.simulate_room(np.array(sources), 0, RATE, t60=0.3)
    sdrs = []
    for perturbed in (original, original[:, TRIMMED_SAMPLES:, ::-1]):
        images = perturbed / perturbed.sum(axis=0).std()
        signal = np.ascontiguousarray(images.sum(axis=0).T, np.float32)
        fit = convolutive.fit(Excerpts([signal], [0], RATE), Settings(), None)
        outputs = convolve(signal, project_back(fit.unmixing, fit.mixing, np.arange(2)))
        sdrs.append(compute_sdr(outputs.T, images).mean())
    return sdrs


def test_two_instruments_are_separated_despite_a_perturbation():
    low = synth.make_plucked_melody(0, SECONDS, RATE, key=196, beat=0.31)
    high = synth.make_plucked_melody(10, SECONDS, RATE, key=277, beat=0.43)
    assert min(compute_perturbed_sdrs([low, high])) > 20.5


def test_hum_stays_with_its_source_despite_a_perturbation():
    noise = 0.4 * synth.make_hum(SECONDS, RATE, 60) + 0.03 * synth.make_uniform_noise(
        0, SECONDS, RATE
    )
    voices = [synth.make_voice(seed, SECONDS, RATE) for seed in (0, 10)]
    sdrs = compute_perturbed_sdrs([voices[0] + noise, voices[1]])
    assert min(sdrs) > 22 and np.ptp(sdrs) < 2
