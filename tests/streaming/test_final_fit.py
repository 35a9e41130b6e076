"""The fit at the end of a stream."""

from scenes import make_conversation
from support import run_stream

from icasep import Stream
from icasep.streaming import tracker

RATE = 8000


def test_a_conversation_that_ends_at_an_update_is_fitted_to_its_end(monkeypatch):
    select_model, fitted_seconds = tracker.select_model, []

    def record_fit(segment, *arguments):
        fitted_seconds.append(segment.reader.sample_count / RATE)
        return select_model(segment, *arguments)

    monkeypatch.setattr(tracker, "select_model", record_fit)
    run_stream(Stream(RATE, 2, widen=True), make_conversation(3, 30, RATE)[0])
    assert fitted_seconds == [20, 30]
