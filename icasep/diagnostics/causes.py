"""Why a separation fell short."""

from icasep.diagnostics.measurements import Measurements
from icasep.messages.diagnostic import Diagnostic
from icasep.separators.solution import get_longest_section

MAX_CLIPPED_FRACTION = 1e-3  # fewer clipped samples cost under 1 dB
RUMBLE_FRACTION = 0.3  # speakers with much rumble of their own have up to 0.26
GUST_FRACTION = 0.03  # rooms without wind have up to 0.01
NOISE_FRACTION = 0.05
TONAL_PEAK_FRACTION = 0.88  # instruments have over 0.89, and speakers up to 0.86


def find_input_faults(measurements: Measurements) -> list[Diagnostic]:
    section, profile = get_longest_section(measurements.sections), measurements.input_profile
    segment = section.segment
    sample_count = segment.active_seconds * segment.reader.rate
    has_rumble = profile.rumble > RUMBLE_FRACTION or profile.gusts > GUST_FRACTION
    has_rumble &= profile.peaks < TONAL_PEAK_FRACTION
    faults = {
        "cause_clipping": segment.statistics.clipped_count > MAX_CLIPPED_FRACTION * sample_count,
        "cause_lossy_codec": segment.is_lossy,
        "cause_wind": section.mixing == "room" and has_rumble,
    }
    return [Diagnostic(code) for code, is_present in faults.items() if is_present]


def find_likely_cause(measurements: Measurements) -> Diagnostic:
    section, profile = get_longest_section(measurements.sections), measurements.input_profile
    settings, is_tonal = section.segment.settings, profile.peaks > TONAL_PEAK_FRACTION
    if (profile.noise > NOISE_FRACTION and not is_tonal) or section.source_count == 1:
        return Diagnostic("cause_noise")
    if settings.filter == "fixed" or settings.fixed_filter_flag:
        return Diagnostic("cause_fixed_filter", flag=settings.fixed_filter_flag or "--filter fixed")
    causes = {
        "cause_forced_instant_mixing": settings.mixing == "instant",
        "cause_loud_bleed": settings.tracks,
        "cause_panned_mix": section.mixing == "instant",
        "cause_sustained_notes": is_tonal,
        "cause_underdetermined": section.source_count > section.segment.independent_channel_count,
        "cause_reverberation": True,
    }
    return Diagnostic(next(code for code, is_likely in causes.items() if is_likely))
