"""The names of a stream's outputs, from the voices that a saved model has."""

import numpy as np

from icasep.arrays import Array
from icasep.assignment.voice_profiles import compute_recognition_scores, select_labels
from icasep.guide import Labels
from icasep.model import VoiceProfiles
from icasep.quality.candidate import Candidate


class OutputNames:
    """A name stays on its output, and the output follows the voice."""

    def __init__(self, profiles: VoiceProfiles, output_count: int) -> None:
        self._profiles, self._output_count = profiles, output_count
        # The profiles are in the order of their outputs, but omit those without a name.
        is_complete = len(profiles.labels) == output_count
        self._outputs = {index: index for index in range(output_count) if is_complete}  # by profile

    def get_voices(self) -> dict[int, Array]:
        """Return the saved statistics by output."""
        return {output: self._profiles.statistics[index] for index, output in self._outputs.items()}

    def score_sources(self, section: Candidate) -> Array:
        """Return (sources, outputs): the log odds that a source has the output's saved voice."""
        scores = np.zeros((len(section.energies), self._output_count))
        log_odds = compute_recognition_scores(section, self._profiles)
        scores[:, list(self._outputs.values())] = log_odds[:, list(self._outputs)]
        return scores

    def recognize_outputs(self, section: Candidate) -> None:
        """Give each name without an output the output of `section` that has its voice."""
        profiles = self._profiles
        if len(self._outputs) < len(profiles.labels):
            labels = select_labels(compute_recognition_scores(section, profiles), profiles)
            for output, label in enumerate(labels):
                if label and output not in self._outputs.values():
                    self._outputs.setdefault(profiles.labels.index(label), output)

    def get_labels(self, section: Candidate) -> tuple[Labels, list[str]]:
        """Return each output's name, unless `section` has a stranger there, and the other names."""
        log_odds, names = compute_recognition_scores(section, self._profiles), self._profiles.labels
        labels = {
            output: names[index]
            for index, output in self._outputs.items()
            if log_odds[output, index] >= 0
        }
        missing = [name for name in names if name not in labels.values()]
        return tuple(map(labels.get, range(self._output_count))), missing
