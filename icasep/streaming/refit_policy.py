"""When a stream is refitted: soon after a change, and otherwise rarely."""

from icasep.analysis.likelihood import compute_log_likelihood
from icasep.analysis.segment import AnalysisSegment
from icasep.assignment.components import GroupedCandidate
from icasep.quality.candidate import Candidate
from icasep.streaming.change_detector import ChangeDetector
from icasep.streaming.drift_detector import DriftDetector
from icasep.streaming.schedule import Schedule

MIN_FALSE_ALARM_SECONDS = 8  # a fit on less audio after an alarm cannot refute it
CONFIRMATION_SECONDS = 15  # until a count or a model type that no alarm announced is rechecked


class RefitPolicy:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.detector: ChangeDetector | DriftDetector = ChangeDetector()
        self.due_sample = 0
        self._change_sample = 0  # of the latest change, suspected or confirmed

    def advance_for_alarm(self, rate: int, is_final: bool) -> None:
        """Refit as late as still covers the audio that raised the alarm."""
        if self.detector.alarm_start is not None:
            schedule, is_drift = self._schedule, isinstance(self.detector, DriftDetector)
            seconds = schedule.drift_refit_delay if is_drift else schedule.max_refit_delay
            delay = 0 if is_final else round(seconds * rate)
            self.due_sample = min(self.due_sample, self.detector.alarm_start + delay)

    def advance_for_end(self, now: int, rate: int) -> None:
        """Refit a conversation that ends while it is still being learned."""
        is_due_soon = self.due_sample - now < self._schedule.max_refit_delay * rate
        if isinstance(self.detector, DriftDetector) and is_due_soon:
            self.due_sample = now

    def schedule_refit(
        self,
        previous: Candidate | None,
        sections: list[Candidate],
        segment: AnalysisSegment,
        is_slow_fit: bool,
    ) -> None:
        """`sections` are the new fit of the retained audio, and replace `previous`."""
        now, rate = segment.reader.sample_count, segment.reader.rate
        latest, alarm_start = sections[-1], self.detector.alarm_start
        is_restructured = previous and _get_structure(previous) != _get_structure(latest)
        if len(sections) > 1:
            self._change_sample = latest.model.start
        elif is_restructured:
            earliest = now - CONFIRMATION_SECONDS * rate
            self._change_sample = alarm_start or max(self._change_sample, earliest)
        if is_conversation := isinstance(latest, GroupedCandidate):
            if not isinstance(self.detector, DriftDetector):
                self.detector = DriftDetector(self._schedule.drift_half_life)
            self.detector.restart(latest)
        elif len(sections) > 1 or is_restructured or isinstance(self.detector, DriftDetector):
            self.detector = ChangeDetector()  # its threshold applies to one model only
        elif alarm_start is not None:
            # A move can take long to confirm, and mismatches a fixed filter all that time.
            is_pending = self.detector.is_mismatched and latest.filter == "fixed"
            is_pending |= now - alarm_start < MIN_FALSE_ALARM_SECONDS * rate
            self._change_sample = alarm_start if is_pending else self._change_sample
            self.detector.clear_alarm(was_false=not is_pending)
        age_seconds = min((now - self._change_sample) / rate, segment.active_seconds)
        if is_conversation and not self._schedule.is_live:
            # With a look-ahead, a newcomer is learned from a whole turn, and confirmed once.
            has_newcomer = previous and latest.source_count > previous.source_count
            age_seconds = CONFIRMATION_SECONDS if has_newcomer else segment.active_seconds
        interval = self._schedule.get_refit_interval(
            is_slow_fit, is_conversation, age_seconds, _has_failed(latest)
        )
        self.due_sample = now + round(interval * rate)


def has_lost_source(new: Candidate, old: Candidate, segment: AnalysisSegment) -> bool:
    """Return whether `old` separated more sources cleanly, and is still the more likely model."""
    if {old.filter, new.filter} != {"adaptive"} or new.source_count >= old.source_count:
        return False
    if old.estimate.is_inadequate.any():
        return False
    before, after = (compute_log_likelihood(each.model, segment).mean() for each in (old, new))
    return bool(before > after)


def _get_structure(section: Candidate) -> tuple[str, str, int]:
    return section.mixing, section.filter, section.source_count


def _has_failed(section: Candidate) -> bool:
    """Return whether more audio may give a better fit."""
    if section.source_count < 2 or not section.has_independent_outputs:
        return True
    return bool(section.estimate.is_inadequate.mean() > 0.5)
