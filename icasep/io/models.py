"""Saved models: a NumPy .npz archive of plain arrays and a JSON description, with no pickle.

Format 1 has fixed filters, format 2 adds adaptive ones, and format 3 adds "preprocessing",
schedules and voices. Format 4 adds dereverberation, and only a model that has it is written so.
The stored keys are public, and do not follow the names of attributes.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.schedule import FINGERPRINT_LENGTH, SourceSchedule
from icasep.errors import InputError, OutputError
from icasep.guide import normalize_label
from icasep.io.atomic_write import write_atomically
from icasep.model import (
    VOICE_MFCC_COUNT,
    VOICE_STATISTIC_COUNT,
    DemixingModel,
    Model,
    Preprocessing,
    SeparationModel,
    SpatialCovarianceModel,
    VoiceProfiles,
)
from icasep.preprocess.level import MAX_EXPONENT, select_exponent
from icasep.settings import MAX_FILE_CHANNELS, MAX_RATE_HZ, MIN_RATE_HZ

FORMAT_NAME, FORMAT_VERSION = "icasep model", 4
MAX_ARCHIVE_BYTES = 1 << 31
MAX_MAGNITUDE, MAX_GAIN = 1e30, 1e12


class _InvalidModelError(Exception):
    """The message names the stored key, its value and the expected value."""


def save_model(model: Model, path: Path | str) -> None:
    """Write a model, replacing any file of that name."""
    try:
        _validate_model(model)
    except _InvalidModelError as error:
        raise OutputError(f"cannot write the invalid model {path}: {error}") from error
    description = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION if model.preprocessing.dereverberates else 3,
        "rate": model.rate,
        "channels": model.channels,
        "picked": model.channel_indices,
        "mixing": model.mixing,
        "method": model.method,
        "tracks": model.tracks,
        "frames": model.samples,
        "preprocessing": {
            "level_exponent": model.preprocessing.level_exponent,
            "cancel_echo": model.preprocessing.cancels_echo,
            "hum": model.preprocessing.hum,
            "dereverb": model.preprocessing.dereverberates,
        },
        "sections": [_encode_section(section) for section in model.sections],
    }
    arrays: dict[str, Any] = {
        f"{key}_{index}": array
        for index, section in enumerate(model.sections)
        for key, array in _get_arrays(section).items()
    }
    if voices := model.voices:
        description["labels"] = voices.labels
        arrays |= {"voice_statistics": voices.statistics, "voice_covariance": voices.covariance}
    with write_atomically(Path(path)) as file:
        np.savez(file, description=np.array(json.dumps(description)), **arrays)


def load_model(path: Path | str) -> Model:
    """Read a model saved by this or any earlier release."""
    description, arrays = _read_archive(path)
    try:
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"the model {path} is from a newer icasep: its format_version is {version}, "
                f"expected at most {FORMAT_VERSION}; upgrade to use it"
            )
        model = _decode_model(description, arrays)
        _validate_model(model)
    except KeyError as error:
        raise InputError(f"invalid model {path}: the key {error} is missing") from error
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(f"invalid model {path}: a value has the wrong type ({error})") from error
    except _InvalidModelError as error:
        raise InputError(f"invalid model {path}: {error}") from error
    return model if version >= 3 else _add_preprocessing(model)


def _read_archive(path: Path | str) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            entries = archive.zip.infolist() if archive.zip else []
            if sum(entry.file_size for entry in entries) > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES} bytes")
            description = json.loads(str(archive["description"]))
            if description["format"] != FORMAT_NAME:
                raise ValueError(f"format is {description['format']!r}, expected {FORMAT_NAME!r}")
            return description, {key: np.asarray(archive[key]) for key in archive}
    except Exception as error:  # zipfile and numpy raise a dozen types for a flipped bit
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from error
        raise InputError(f"{path} is not an icasep model, or is damaged: {error!s:.120}") from error


def _encode_section(section: SeparationModel) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "start": section.start,
        "homes": section.references,
        "untouched": section.passthrough_tracks,
        "unimproved": section.bypassed_outputs,
    }
    if isinstance(section, SpatialCovarianceModel):
        entry["destinations"] = section.destinations
        entry["frame_seconds"] = section.spatial.frame_seconds
        entry["panned"] = section.spatial.is_panned
        entry["pauses"] = section.spatial.has_pauses
        entry["gate"] = section.spatial.gate
        if section.spatial.schedule:
            entry["schedule_seconds"] = section.spatial.schedule.duration_seconds
    return entry


def _get_arrays(section: SeparationModel) -> dict[str, Array]:
    """Return the arrays by stored key, without the section's index."""
    if isinstance(section, DemixingModel):
        return {"unmixing": section.unmixing, "mixing": section.mixing}
    arrays = {
        "whitening": section.spatial.whitening,
        "covariances": section.spatial.covariances,
        "noise": section.spatial.noise,
        "wind": section.spatial.wind,
        "energies": section.spatial.energies,
    }
    if schedule := section.spatial.schedule:
        arrays["schedule_starts"] = schedule.starts
        arrays["schedule_enabled"] = schedule.is_enabled
        arrays["schedule_fingerprint"] = schedule.fingerprint
    return arrays


def _decode_model(description: dict[str, Any], arrays: Mapping[str, Array]) -> Model:
    preprocessing = Preprocessing()
    if description["format_version"] >= 3:
        steps = description["preprocessing"]
        preprocessing = Preprocessing(
            int(steps["level_exponent"]),
            bool(steps["cancel_echo"]),
            steps["hum"],
            bool(steps.get("dereverb")),
        )
    voices = None
    if "labels" in description:
        labels = tuple(map(normalize_label, description["labels"]))
        voices = VoiceProfiles(labels, arrays["voice_statistics"], arrays["voice_covariance"])
    entries = enumerate(description["sections"])
    return Model(
        int(description["rate"]),
        int(description["channels"]),
        tuple(map(int, description["picked"])),
        description["mixing"],
        str(description["method"]),
        tuple(_decode_section(index, entry, arrays) for index, entry in entries),
        int(description["frames"]),
        bool(description["tracks"]),
        preprocessing,
        voices,
    )


def _decode_section(
    index: int, entry: dict[str, Any], arrays: Mapping[str, Array]
) -> SeparationModel:
    common = (
        tuple(map(int, entry["homes"])),
        int(entry["start"]),
        tuple(map(int, entry.get("untouched", ()))),
        tuple(map(int, entry.get("unimproved", ()))),
    )
    if "destinations" not in entry:
        return DemixingModel(arrays[f"unmixing_{index}"], arrays[f"mixing_{index}"], *common)
    schedule = None
    if "schedule_seconds" in entry:
        schedule = SourceSchedule(
            starts=arrays[f"schedule_starts_{index}"],
            is_enabled=arrays[f"schedule_enabled_{index}"],
            duration_seconds=float(entry["schedule_seconds"]),
            fingerprint=arrays[f"schedule_fingerprint_{index}"],
        )
    spatial = SpatialModel(
        frame_seconds=float(entry["frame_seconds"]),
        is_panned=bool(entry["panned"]),
        gate=float(entry["gate"]),
        whitening=arrays[f"whitening_{index}"],
        covariances=arrays[f"covariances_{index}"],
        noise=arrays[f"noise_{index}"],
        wind=arrays[f"wind_{index}"],
        energies=arrays[f"energies_{index}"],
        schedule=schedule,
        has_pauses=bool(entry.get("pauses")),
    )
    return SpatialCovarianceModel(spatial, tuple(map(int, entry["destinations"])), *common)


def _add_preprocessing(model: Model) -> Model:
    """Upgrade a model of format 1 or 2, which was fitted at the input's own level."""
    adaptive = [entry for entry in model.sections if isinstance(entry, SpatialCovarianceModel)]
    powers = (np.abs(section.spatial.energies).sum(axis=0).max() for section in adaptive)
    exponent = select_exponent(float(max(powers, default=0)) ** 0.5)
    sections = tuple(_scale_section(section, exponent) for section in adaptive) or model.sections
    return replace(model, sections=sections, preprocessing=Preprocessing(exponent, model.tracks))


def _scale_section(section: SpatialCovarianceModel, exponent: int) -> SpatialCovarianceModel:
    """Return the equivalent section for the input times `2 ** exponent`."""
    spatial = replace(
        section.spatial,
        whitening=section.spatial.whitening * 2.0**-exponent,
        wind=np.ldexp(section.spatial.wind, -2 * exponent),
        energies=np.ldexp(section.spatial.energies, 2 * exponent),
    )
    return replace(section, spatial=spatial)


def _validate_model(model: Model) -> None:
    _check_choice("mixing", model.mixing, ("instant", "room"))
    _check_choice("hum", model.preprocessing.hum, ("auto", "remove", "keep"))
    _check_range("level_exponent", model.preprocessing.level_exponent, -MAX_EXPONENT, MAX_EXPONENT)
    _check_range("rate", model.rate, MIN_RATE_HZ, MAX_RATE_HZ)
    _check_range("channels", model.channels, 1, MAX_FILE_CHANNELS)
    _check_indices("picked", model.channel_indices, 0, model.channels - 1)
    if list(model.channel_indices) != sorted(set(model.channel_indices)):
        raise _InvalidModelError(
            f"picked is {list(model.channel_indices)}, expected increasing indices"
        )
    if len({type(section) for section in model.sections}) != 1:
        raise _InvalidModelError("sections is empty or mixed, expected all fixed or all adaptive")
    starts = [section.start for section in model.sections]
    if starts != sorted({0, *(start for start in starts if 0 < start < model.samples)}):
        raise _InvalidModelError(
            f"the sections' start values are {starts}, "
            f"expected to increase from 0 and stay under frames={model.samples}"
        )
    if model.voices:
        _validate_voices(model.voices)
    gains = [_validate_section(model, index) for index in range(len(model.sections))]
    if max(gains) <= 1 / MAX_GAIN:
        raise _InvalidModelError("its filters are all zero, and would give only silence")


def _validate_voices(voices: VoiceProfiles) -> None:
    labels = voices.labels
    if not (labels and all(labels) and len(set(labels)) == len(labels)):
        raise _InvalidModelError(f"labels is {list(labels)}, expected distinct, non-empty names")
    _check_array("voice_statistics", voices.statistics, "f", (len(labels), VOICE_STATISTIC_COUNT))
    _check_array("voice_covariance", voices.covariance, "f", (VOICE_MFCC_COUNT,) * 2)
    min_count = float(voices.statistics[:, [0, 2]].min())
    _check_range("the least frame count of voice_statistics", min_count, 1e-6, np.inf)


def _validate_section(model: Model, index: int) -> float:
    """Return the section's maximum gain."""
    section, name = model.sections[index], f"sections[{index}]"
    channel_count, output_count = len(model.channel_indices), model.sources
    _check_range(f"the length of {name}.homes", len(section.references), 1, np.inf)
    _check_choice(f"the length of {name}.homes", len(section.references), (output_count,))
    _check_indices(f"{name}.homes", section.references, 0, channel_count - 1)
    _check_indices(f"{name}.unimproved", section.bypassed_outputs, 0, output_count - 1)
    _check_indices(
        f"{name}.untouched", section.passthrough_tracks, 0, min(output_count, channel_count) - 1
    )
    arrays = _get_arrays(section)

    def check_array(key: str, dtype_kinds: str, *shape: int | str) -> tuple[int, ...]:
        return _check_array(f"{key}_{index}", arrays[key], dtype_kinds, shape)

    if isinstance(section, DemixingModel):
        kinds = "f" if section.unmixing.shape[:1] == (1,) else "fc"
        bin_count, *_ = check_array("unmixing", kinds, "bin_count", output_count, channel_count)
        _check_range(f"the bin count of unmixing_{index}", bin_count, 1, np.inf)
        check_array("mixing", kinds, bin_count, channel_count, output_count)
        with np.errstate(all="ignore"):
            gain = np.abs(section.compute_routing(None, False)).max()
    else:
        bin_count, rank, _ = check_array("whitening", "c", "bin_count", "rank", channel_count)
        _check_range(f"the bin count of whitening_{index}", bin_count, 2, np.inf)
        _check_range(f"the rank of whitening_{index}", rank, 1, channel_count)
        source_count, _ = check_array("energies", "f", "source_count", channel_count)
        _check_range(f"the source count of energies_{index}", source_count, 1, np.inf)
        check_array("covariances", "f", bin_count, rank**2, source_count)
        check_array("noise", "f", bin_count, rank**2, 1)
        (wind_bin_count,) = check_array("wind", "f", "wind_bin_count")
        _check_range(f"the length of wind_{index}", wind_bin_count, 0, bin_count)
        _check_range(f"{name}.frame_seconds", section.spatial.frame_seconds, 0.01, 1)
        _check_range(f"{name}.gate", section.spatial.gate, 1e-9, 1 - 1e-9)
        if schedule := section.spatial.schedule:
            (interval_count,) = check_array("schedule_starts", "f", "interval_count")
            _check_range(f"the length of schedule_starts_{index}", interval_count, 1, np.inf)
            check_array("schedule_enabled", "b", interval_count, source_count)
            check_array("schedule_fingerprint", "f", FINGERPRINT_LENGTH)
            _check_range(f"{name}.schedule_seconds", schedule.duration_seconds, 0, MAX_MAGNITUDE)
            shortest = np.diff(schedule.starts).min(initial=0)
            _check_range(f"the shortest interval of schedule_starts_{index}", shortest, 0, np.inf)
        key, destinations = f"{name}.destinations", section.destinations
        _check_range(f"the length of {key}", len(destinations), source_count, source_count + 1)
        _check_indices(key, destinations, -1, output_count - 1)
        is_connected = arrays["whitening"].any() and max(destinations) >= 0
        gain = np.abs(arrays["covariances"]).max() if is_connected else 0
    if not gain < MAX_GAIN:
        raise _InvalidModelError(f"{name} has a gain of {gain:.3g}, expected under {MAX_GAIN:g}")
    return float(gain)


def _check_array(
    key: str, array: Array, dtype_kinds: str, shape: tuple[int | str, ...]
) -> tuple[int, ...]:
    """Return the array's shape. A string in `shape` names an axis of any length."""
    if array.ndim != len(shape) or any(
        isinstance(expected, int) and actual != expected
        for actual, expected in zip(array.shape, shape, strict=True)
    ):
        expected_shape = ", ".join(map(str, shape))
        raise _InvalidModelError(f"{key} has shape {array.shape}, expected ({expected_shape})")
    if array.dtype.kind not in dtype_kinds:
        names = " or ".join(
            {"b": "bool", "f": "float", "c": "complex"}[kind] for kind in dtype_kinds
        )
        raise _InvalidModelError(f"{key} has dtype {array.dtype}, expected {names}")
    with np.errstate(all="ignore"):
        magnitude = float(np.abs(array).max(initial=0))
    if not magnitude < MAX_MAGNITUDE:
        raise _InvalidModelError(
            f"{key} holds {magnitude:.3g}, expected finite values under {MAX_MAGNITUDE:g}"
        )
    return tuple(array.shape)


def _check_choice(key: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        expected = " or ".join(map(repr, choices))
        raise _InvalidModelError(f"{key} is {value!r:.40}, expected {expected}")


def _check_range(key: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        expected = f"at least {minimum}" if maximum == np.inf else f"{minimum} to {maximum}"
        raise _InvalidModelError(f"{key} is {value}, expected {expected}")


def _check_indices(key: str, indices: Iterable[int], minimum: int, maximum: int) -> None:
    for position, value in enumerate(indices):
        _check_range(f"{key}[{position}]", value, minimum, maximum)
