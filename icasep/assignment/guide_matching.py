"""Match a guide's labels to the outputs of a model that was fitted without speaker clustering."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.dsp.assignment import solve_assignment
from icasep.guide import Guide, GuideTurn, Labels
from icasep.model import DemixingModel
from icasep.quality.candidate import Candidate
from icasep.render.activity import Activity, Turns, join_uninterrupted_turns
from icasep.render.filters import OutputSpec
from icasep.render.renderer import Renderer

MIN_COVERAGE = 0.2  # of a turn by its output's activity
MIN_MERGED_COVERAGE = 0.6  # of an output's activity by the turns of the label that it joins
MIN_CONFLICT_SECONDS, GRID_SECONDS = 1.0, 0.1
EXACT_MATCH_EXPONENT = 8  # a turn from labels.txt identifies its output even in dense overlap


class GuideMatch(NamedTuple):
    labels: Labels  # outputs that the guide merges have the same label
    conflicts: list[GuideTurn]  # turns that are in another output than their label's


def match_outputs(guide: Guide, segment: AnalysisSegment, sections: list[Candidate]) -> GuideMatch:
    """Render the recording, and compare each output's turns with those of the guide."""
    activity = Activity(segment.reader.rate)
    renderer = Renderer(OutputSpec(), [], activity)
    models = [replace(sections[0].model, start=0), *(section.model for section in sections[1:])]
    renderer.schedule_sections(models, segment.reader)
    for _ in renderer.render_blocks(segment.reader.sample_count):
        pass
    turns = join_uninterrupted_turns(activity.detect_turns())
    coverages, scores, active_seconds = _compare_turns(guide, activity, turns, segment.reader.rate)
    names, output_count = guide.labels, len(active_seconds)
    durations = np.array([turn.stop - turn.start for turn in guide.turns])
    weights = np.array([[turn.label == name for turn in guide.turns] for name in names]) * durations
    votes = weights @ (scores * (coverages >= MIN_COVERAGE))
    padded = np.pad(votes, ((0, 0), (0, max(len(names) - output_count, 0))))
    labels: list[str | None] = [None] * output_count
    for index, output in enumerate(solve_assignment(padded).tolist()):
        if padded[index, output] > 0:
            labels[output] = names[index]
    is_best = scores.argmax(axis=1)[:, None] == np.arange(output_count)
    claimed_seconds = weights @ (is_best * coverages)
    for output, label in enumerate(labels):
        if label:  # the label also covers whatever sounds in its turns while its output is silent
            index = names.index(label)
            exclusive_seconds = _measure_exclusive_seconds(guide, label, turns, output)
            claimed_seconds[index] = np.maximum(claimed_seconds[index], exclusive_seconds)
    for output in range(output_count):
        is_claimed = claimed_seconds[:, output].max() > MIN_MERGED_COVERAGE * active_seconds[output]
        if is_claimed and not labels[output] and not segment.settings.tracks:
            labels[output] = names[claimed_seconds[:, output].argmax()]
    conflicts = [
        turn
        for turn, coverage in zip(guide.turns, coverages, strict=True)
        if turn.label in labels
        and turn.stop - turn.start >= MIN_CONFLICT_SECONDS
        and coverage[[label == turn.label for label in labels]].max() < MIN_COVERAGE
        and coverage.max() > 1 - 2 * MIN_COVERAGE
    ]
    return GuideMatch(tuple(labels), conflicts)


def merge_outputs(section: Candidate, labels: Labels) -> Candidate:
    """Sum the outputs that have the same label, at the reference channel of the first."""
    targets = np.array([labels.index(label) if label else i for i, label in enumerate(labels)])
    kept, model, energies = np.unique(targets), section.model, section.energies.copy()
    sources = np.flatnonzero(targets != np.arange(len(targets)))
    np.add.at(energies, targets[sources], energies[sources])
    if isinstance(model, DemixingModel):
        for target in np.unique(targets[sources]):
            model = _sum_images(model, np.flatnonzero(targets == target))
    else:
        destinations = tuple(int(targets[each]) if each >= 0 else -1 for each in model.destinations)
        model = replace(model, destinations=destinations)
    section = replace(section, model=model, energies=energies, labels=labels)
    if not len(sources):
        return section
    references = np.array(model.references)[kept]
    return section.map_outputs(kept, np.arange(len(kept)), len(kept), references)


def _measure_exclusive_seconds(guide: Guide, label: str, turns: Turns, output: int) -> Array:
    """Return how long each output is active within the turns of `label` while `output` is not."""
    times = np.arange(0, max(turn.stop for turn in guide.turns), GRID_SECONDS)
    labelled = [(t.start, t.stop - t.start) for t in guide.turns if t.label == label]
    masks = np.zeros((len(turns) + 1, len(times)), bool)
    for mask, intervals in zip(masks, [*turns, labelled], strict=True):
        for start, duration in intervals:
            mask[slice(*np.searchsorted(times, [start, start + duration]))] = True
    return np.asarray((masks[:-1] & masks[-1] & ~masks[output]).sum(axis=1) * GRID_SECONDS)


def _sum_images(model: DemixingModel, outputs: Array) -> DemixingModel:
    """Replace the first of `outputs` with their sum, which is exact at its reference channel."""
    unmixing, mixing, target = model.unmixing.copy(), model.mixing.copy(), outputs[0]
    reference, images = model.references[target], mixing[..., outputs]
    gains = images[:, [reference]]  # (bins, 1, outputs)
    unmixing[:, [target]] = gains @ unmixing[:, outputs]
    mixing[..., [target]] = images @ gains.conj().mT / (gains @ gains.conj().mT + 1e-30)
    return replace(model, unmixing=unmixing, mixing=mixing)


def _compare_turns(
    guide: Guide, activity: Activity, output_turns: Turns, rate: int
) -> tuple[Array, Array, Array]:
    """Return the coverages and the scores (turns, outputs), and each output's active seconds."""
    frame_seconds, coverages, scores, levels = activity.frame_samples / rate, [], [], []
    starts, stops = np.array([turn[:2] for turn in guide.turns]).T
    for output, turns in enumerate(output_turns):
        own_starts, own_durations = np.reshape(turns, (-1, 2)).T
        own_stops, fractions = own_starts + own_durations, []
        for start, stop in zip(starts, stops, strict=True):
            overlaps = np.maximum(np.minimum(own_stops, stop) - np.maximum(own_starts, start), 0)
            unions = own_durations + stop - start - overlaps
            fractions.append((overlaps.sum() / (stop - start), (overlaps / unions).max(initial=0)))
        coverage, jaccard = np.transpose(fractions)
        coverages.append(coverage)
        scores.append(coverage + jaccard + jaccard**EXACT_MATCH_EXPONENT)
        energies = np.cumsum(np.append(0, activity.get_frame_power(output)))
        times = np.arange(len(energies)) * frame_seconds
        energy = np.interp(stops, times, energies) - np.interp(starts, times, energies)
        levels.append(energy / (energies[-1] + 1e-300) * own_durations.sum())
    shares = np.array(levels) / (np.sum(levels, axis=0) + 1e-300)
    active_seconds = [sum(duration for _, duration in turns) for turns in output_turns]
    return np.transpose(coverages), (np.array(scores) + shares).T, np.array(active_seconds)
