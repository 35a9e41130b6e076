"""The warnings about a mixdown. docs/report.md lists them."""

from icasep.messages.template import MessageTemplate

MIXDOWN_TEMPLATES = {
    "loudness_missed": MessageTemplate(
        "warning",
        "The mixdown has {lufs:.1f} LUFS, because {target_lufs:g} LUFS is not attainable with true "
        "peaks under -1 dBTP; use a lower --loudness.",
    ),
    "mixdown_limited": MessageTemplate(
        "warning",
        "The mixdown's highest peak was limited by {limiting_db:.0f} dB, which may be audible; a "
        "lower --loudness needs less limiting.",
    ),
}
