"""Changes to the input that leave its sources the same must leave the result the same."""

import numpy as np
import pytest
import soundfile
from scenes import make_conversation
from scipy.signal import resample_poly
from support import RATE, ROOT, add_white_noise, compute_sdr_improvement, make_room_scene

import icasep

TRIM_SAMPLES = round(0.11 * RATE)


def test_looping_a_recording_does_not_bypass_its_sources():
    mix, rate = soundfile.read(ROOT / "samples/two_voices.wav", dtype="float32")
    report = icasep.separate(np.tile(mix, (30, 1)), rate).report
    assert [source["unchanged"] for source in report["sources"]] == [False, False]


@pytest.mark.parametrize(
    "make_scene", [lambda: make_conversation(3, 12), make_room_scene], ids=["conversation", "room"]
)
def test_count_and_verdict_do_not_depend_on_the_sample_rate(make_scene):
    mix, images = make_scene()
    original = icasep.separate(mix, RATE).report
    upsampled = icasep.separate(resample_poly(mix, 12, 1), 12 * RATE).report
    assert len(original["sources"]) == len(upsampled["sources"]) == len(images)
    assert original["verdict"] == upsampled["verdict"]


def measure_sdr_change_db(source_count, channels, seed):
    mix, images = make_room_scene(source_count, channels=channels, seed=seed, t60=0.25)
    mix = add_white_noise(mix, 45, seed)
    counts, improvements_db = [], []
    for view in np.s_[..., :, :], np.s_[..., TRIM_SAMPLES:, ::-1]:
        outputs = icasep.separate(mix[view], RATE).sources
        counts.append(outputs.shape[1])
        # A source without an output has no SDR.
        improvements = np.sort(compute_sdr_improvement(outputs, mix[view], images[view]))
        improvements_db.append(improvements[-outputs.shape[1] :].mean())
    assert counts[0] == counts[1]
    return abs(improvements_db[0] - improvements_db[1])


@pytest.mark.slow
def test_trimming_and_reversing_the_channels_keeps_the_count_and_the_typical_sdr():
    scenes = [(2, 2, 11), (2, 3, 12), (3, 3, 13), (3, 2, 14)]
    changes_db = sorted(measure_sdr_change_db(*scene) for scene in scenes)
    # The fit has local optima, so one scene may differ by more.
    assert changes_db[-2] < 2
    assert changes_db[-1] < 6
