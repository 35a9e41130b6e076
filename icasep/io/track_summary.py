"""Describe how each track file was aligned and resampled."""

from typing import Any


def format_track_summary(report: dict[str, Any]) -> list[str]:
    """Return one sentence for each file that was modified."""
    tracks, sentences = report.get("tracks", []), []
    for previous, track in zip([None, *tracks], tracks, strict=False):
        if copy := track.get("safety_copy"):
            sentences.append(
                f"Channel {copy['channel']} of {copy['file']} is a safety copy of {track['name']}, "
                "and was used only where that clips."
            )
        if (
            previous
            and previous["file"] == track["file"]
            and previous["channel"] < track["channel"]
        ):
            continue
        offset, drift, actions = track["offset"], track["drift_ppm"], []
        if joined_files := track.get("joined_files"):
            actions.append(f"joined with {', '.join(joined_files)}")
        if track["dual_mono"]:
            actions.append("treated as one microphone, since its channels are identical")
        if offset:
            direction = "after" if offset > 0 else "before"
            actions.append(
                f"placed {abs(offset):.3f} s {direction} the start of {tracks[0]['file']}"
            )
        if drift:
            clock_error = f"{abs(drift):.1f} ppm {'fast' if drift > 0 else 'slow'}"
            actions.append(
                f"corrected for a clock {clock_error} ({abs(drift) * 3.6:.0f} ms an hour)"
            )
        if track["rate"] != report["rate"]:
            actions.append(f"resampled from {track['rate']} to {report['rate']} Hz")
        if actions:
            sentences.append(f"{track['file']} was {', and '.join(actions)}.")
    return sentences
