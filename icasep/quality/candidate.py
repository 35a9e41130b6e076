"""A solution together with its measurements."""

from dataclasses import dataclass, field, replace

import numpy as np

from icasep.analysis.source_images import is_instantaneous, render_excerpts
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.guide import GuideTurn, Labels
from icasep.messages.diagnostic import Diagnostic
from icasep.quality.delays import DelayEvidence, measure_delays
from icasep.quality.instant_independence import has_dependent_outputs, measure_instant_independence
from icasep.quality.sdr_estimate import SdrEstimate, estimate_sdr
from icasep.separators.instant import fit_instant
from icasep.separators.solution import Solution, get_demixing_model
from icasep.settings import Settings
from icasep.threads import run_concurrently
lazy from icasep.quality.method_comparison import (
    AUDIBLE_CROSSTALK_DB,
    compute_max_crosstalk_db,
    compute_min_gamma_product,
)


@dataclass(frozen=True, eq=False)
class Candidate(Solution):
    estimate: SdrEstimate
    detected_source_count: int  # before --sources adds or removes outputs
    metrics: dict[str, float] = field(default_factory=dict)  # for the report's `quality`
    delays: DelayEvidence | None = None  # between the outputs of an instantaneous solution
    diagnostics: tuple[Diagnostic, ...] = ()  # known only to the stage that raised them
    uncertain_pairs: tuple[tuple[int, int], ...] = ()  # outputs that may be one speaker
    labels: Labels = ()  # empty until a guide is applied
    guide_conflicts: tuple[GuideTurn, ...] = ()  # turns in which the guide overruled the audio

    @property
    def has_delays(self) -> bool:
        return bool(self.delays and self.delays.is_significant)

    @property
    def has_independent_outputs(self) -> bool:
        """Whether an instantaneous solution shows neither delays nor an extra source."""
        return not (self.has_delays or has_dependent_outputs(self.metrics, self.details.is_saved))

    def add_diagnostics(self, *diagnostics: Diagnostic) -> Candidate:
        return replace(self, diagnostics=self.diagnostics + diagnostics)

    def map_outputs(
        self, sources: Array, outputs: Array, output_count: int, references: Array
    ) -> Candidate:
        """Move `sources` to `outputs`, at the `references` channels. Other outputs are silent."""
        energies = np.zeros((output_count, self.energies.shape[1]))
        energies[outputs] = self.energies[sources]
        unimproved = tuple(sorted(outputs[np.isin(sources, self.model.bypassed_outputs)].tolist()))
        model = self.model.route_sources(sources, outputs, output_count, references)
        output_by_source = dict(zip(sources.tolist(), outputs.tolist(), strict=True))
        uncertain_pairs = tuple(
            (output_by_source[first], output_by_source[second])
            for first, second in self.uncertain_pairs
            if first in output_by_source and second in output_by_source
        )
        label_by_output = {output_by_source.get(i): label for i, label in enumerate(self.labels)}
        return replace(
            self,
            labels=tuple(map(label_by_output.get, range(output_count))) if self.labels else (),
            uncertain_pairs=uncertain_pairs,
            model=replace(model, bypassed_outputs=unimproved),
            energies=energies,
            estimate=self.estimate.map_outputs(sources, outputs, output_count),
        )


def evaluate_solution(solution: Solution) -> Candidate:
    metrics, delays, is_exact = dict[str, float](), None, False
    if is_instantaneous(solution.model) and solution.excerpts.sample_count > 1:
        metrics, delays = _test_instant_solution(solution)
        is_dependent = has_dependent_outputs(metrics, solution.details.is_saved)
        is_exact = not (delays.is_significant or is_dependent)
    estimate = estimate_sdr(solution, is_exact)
    return Candidate(
        **vars(solution),
        estimate=estimate,
        detected_source_count=int((estimate.source_probability > 0.5).sum()),
        metrics=metrics,
        delays=delays,
    )


def _test_instant_solution(solution: Solution) -> tuple[dict[str, float], DelayEvidence]:
    details, excerpts = solution.details, solution.excerpts
    unmixing = get_demixing_model(solution).unmixing[0].real
    if details.is_saved or details.method == "none":
        outputs = render_excerpts(solution.model, excerpts)
        deviations = outputs.concatenate_signals().std(axis=1)
        scales = 1 / np.where(deviations > 0, deviations, 1)
        return _test_outputs(outputs.apply_matrix(np.diag(scales)))
    if len(unmixing) == 1 or (details.is_refined and "score" not in details.variant):
        return _test_outputs(excerpts.apply_matrix(unmixing))
    default_segment = replace(solution.segment, settings=Settings(), budget=None)
    default = get_demixing_model(fit_instant(default_segment, len(unmixing)))
    sources = excerpts.apply_matrix(default.unmixing[0])
    metrics, delays = _test_outputs(sources)
    comparison = {"leak_db": compute_max_crosstalk_db(unmixing @ default.mixing[0])}
    if score_name := details.variant.get("score"):
        comparison["gamma_product"] = compute_min_gamma_product(
            score_name, sources.concatenate_signals()
        )
    # The default is no reference where it failed too, or where the method avoids its noise bias.
    is_reference = not (delays.is_significant or has_dependent_outputs(metrics))
    is_reference &= details.variant.get("lag_zero") is not False
    if comparison["leak_db"] > AUDIBLE_CROSSTALK_DB and not (is_reference or score_name):
        return _test_outputs(excerpts.apply_matrix(unmixing))
    return metrics | comparison, delays


def _test_outputs(outputs: Excerpts) -> tuple[dict[str, float], DelayEvidence]:
    outputs = outputs.downsample_for_analysis()
    return run_concurrently(
        lambda: measure_instant_independence(outputs), lambda: measure_delays(outputs)
    )
