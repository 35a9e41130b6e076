"""What a separator returns."""

from dataclasses import dataclass, field

from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import compute_demixed_energies
from icasep.arrays import Array
from icasep.bss.interface import Convergence, Excerpts, SwitchLog, Variant
from icasep.catalog import FilterType, MixingType
from icasep.dsp.reference_channel import select_reference_channels
from icasep.model import DemixingModel, SeparationModel
lazy from icasep.bss.ica.online_infomax import OnlineInfomax

CLOSED_FORM = Convergence(True, ())


@dataclass(frozen=True)
class FitDetails:
    """How a model was obtained."""

    method: str
    convergence: Convergence = CLOSED_FORM
    is_saved: bool = False
    switch_logs: list[SwitchLog] | None = None  # per source, if switching drove the fit
    variant: Variant = field(default_factory=dict)
    is_refined: bool = False
    online_state: OnlineInfomax | None = None  # a stream updates it between fits


@dataclass(frozen=True, eq=False)
class Solution:
    """A model of one time-invariant mixing."""

    segment: AnalysisSegment
    mixing: MixingType
    model: SeparationModel
    energies: Array  # (outputs, channels); zeros for an output with no source
    excerpts: Excerpts  # contain every source, with all channels at the recording's level
    details: FitDetails

    @property
    def filter(self) -> FilterType:
        return "fixed" if isinstance(self.model, DemixingModel) else "adaptive"

    @property
    def source_count(self) -> int:
        return int(self.energies.any(axis=1).sum())


def build_demixing_solution(
    segment: AnalysisSegment,
    mixing_type: MixingType,
    unmixing: Array,
    mixing: Array,
    excerpts: Excerpts,
    details: FitDetails,
) -> Solution:
    """Project each source of (bins, sources, channels) `unmixing` back to its best channel."""
    energies = compute_demixed_energies(unmixing, mixing, excerpts) * segment.usable_channel_mask
    references = select_reference_channels(energies, is_distinct=segment.settings.tracks)
    model = DemixingModel(unmixing, mixing, tuple(references.tolist()))
    return Solution(segment, mixing_type, model, energies, excerpts, details)


def get_demixing_model(solution: Solution) -> DemixingModel:
    assert isinstance(solution.model, DemixingModel)
    return solution.model


def get_longest_section[S: Solution](sections: list[S]) -> S:
    return max(sections, key=lambda section: section.segment.statistics.nonsilent_count)
