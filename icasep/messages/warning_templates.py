"""The diagnostics that are warnings about the input or the writing. docs/report.md lists them."""

from functools import partial

from icasep.messages.template import Advice, MessageTemplate

_Warning = partial(MessageTemplate, "warning")

_DECODING = {
    "input_truncated": _Warning(
        "The input is truncated: it contains {percentage}% of the audio that it declares."
    ),
    "end_missing": _Warning("The file is truncated; {seconds:.1f} s of it could be read."),
    "decoding_error": _Warning(
        "The file is truncated or damaged ({error}); {seconds:.1f} s of it could be read."
    ),
    "unfinished_file": _Warning(
        "The file was not finished by its recorder; the audio past its declared end was used."
    ),
    "unfinished_file_partly_read": _Warning(
        "The file was not finished by its recorder; only the audio that it declares was used."
    ),
    "concatenated_file_ignored": _Warning(
        "Another WAV file follows the first in this input, and was ignored; join them with sox."
    ),
    "trailing_data_ignored": _Warning(
        "Data past the length that the stream's header declares was ignored; as a file, or with "
        "-o DIR, any audio there is used."
    ),
    "format_changed": _Warning(
        "The rate or the channels change midway; all audio was converted to the initial format."
    ),
    "clock_discontinuity": _Warning(
        "The timestamps jump by {jump_seconds:.1f} s after {seconds:.1f} s of audio. This was "
        "treated as a clock discontinuity, so no silence was inserted."
    ),
    "streams_ignored": _Warning(
        "Only the first of {stream_count} audio streams was used; --streams selects others."
    ),
}

_TRACKS = {
    "track_padded": _Warning(
        "{file} is shorter than the longest track, and was padded with {seconds:.3g} s of silence."
    ),
    "track_not_aligned": _Warning(
        "{file} shares no sound with the other tracks, so it was not aligned."
    ),
    "track_dropouts": _Warning(
        "{file} lost {lost_ms:.0f} ms of audio, first at {seconds:.1f} s; silence was inserted."
    ),
    "timecode_offset": _Warning(
        "By its timecode {file} starts {seconds:.6g} s {direction} than {reference_file}. It was "
        "not shifted, and keeps its own timecode."
    ),
    "echo_cancelled": _Warning(
        "Track {source} returned as an echo on track {target}, {delay_ms:.0f} ms late, and was "
        "cancelled there."
    ),
    "track_missing": _Warning(
        "Track {track} has no signal for {missing_seconds:.1f} s, first at {seconds:.1f} s. "
        "There, its source can remain on the other tracks."
    ),
    "timecode_track": _Warning("Track {track} is timecode (LTC), and was copied unchanged."),
    "track_without_source": _Warning("Track {track} has no speaker of its own."),
}

_CHANNELS = {
    "channel_dead": _Warning("Channel {channel} is dead, and was left out."),
    "channel_dropout": MessageTemplate(
        "partial",
        "Channel {channel} has no signal for {missing_seconds:.1f} s, first at {seconds:.1f} s. "
        "There, sources can share an output or be in the residual.",
    ),
    "channel_duplicate": _Warning(
        "Channel {channel} is a copy of channel {original}, and was left out."
    ),
    "channel_dependent": _Warning(
        "Channel {channel} is linearly dependent on the channels before it, and was left out as a "
        "source of its own."
    ),
    "channel_excluded": _Warning(
        "Channel {channel} {fault}, and was excluded.",
        Advice("--channels can keep it."),
        fault={
            "noise": "holds little but noise",
            "processed": "has been processed or is noisy",
            "lfe": "is the LFE channel, which lossy codecs low-pass filter",
        },
    ),
    "rank_deficient": _Warning(
        "The channels hold only {source_count} of the {requested_count} sources."
    ),
}

_REPAIRS = {
    "nonfinite_samples": _Warning(
        "NaN or Inf in {sample_count} of the samples, first in channel {channel} at "
        "{seconds:.3f} s. Those moments were silenced."
    ),
    "input_clipped": _Warning(
        "The input is clipped ({sample_count} samples), and sources leak wherever it clips."
    ),
    "clipping_restored": _Warning(
        "Channel {channel} clips, and was restored from its safety copy in channel "
        "{safety_channel}."
    ),
    "dc_offset_removed": _Warning("A DC offset of up to {offset:.2g} was removed."),
    "clicks_silenced": _Warning(
        "Clicks were silenced, since a room's filters smear them: {click_count} in all, the first "
        "at {seconds:.3f} s."
    ),
    "hum_removed": _Warning("Mains hum at {frequency_hz:.0f} Hz was removed."),
    "hum_in_residual": _Warning(
        "Mains hum at {frequency_hz:.0f} Hz was removed, and is in the residual."
    ),
}

_OUTPUTS = {
    "outputs_attenuated": _Warning(
        "Every output was attenuated by {attenuation_db:.2f} dB, so that none clips."
    ),
    "output_clipped": _Warning(
        "{sample_count} output samples were clipped; --format float cannot clip."
    ),
    "residual_not_flac": _Warning(
        "The residual is WAV, because FLAC takes only {max_channel_count} channels."
    ),
    "residual_output_added": _Warning(
        "Output {output} has the sound that belongs to no source.",
        Advice("--sources {source_count} omits it.", unless=("model",)),
    ),
    "sound_discarded": _Warning(
        "About {fraction:.0%} of the input's power, such as steady noise, belongs to no source "
        "and is in no output.",
        Advice("With -o DIRECTORY, it is kept as the residual."),
    ),
    "unused_outputs": _Warning(
        "No source is on {outputs:output}.",
        Advice("--sources omits spare outputs.", unless=("sources", "tracks")),
    ),
}

_GUIDE = {
    "guide_disagrees": _Warning(
        "The guide was followed, but another speaker matches the audio better where {label} "
        "is labelled at {seconds:second}."
    ),
    "guide_not_applied": _Warning(
        "The guide gives {label} sound that is in another output, at {seconds:second}. This "
        "filter cannot move a passage between outputs."
    ),
    "label_unmatched": _Warning(
        "No output could be given to {label}.",
        Advice("Label a few seconds in which only {label} speaks."),
    ),
    "voice_not_found": _Warning("No output has the voice that the model has for {label}."),
    "model_refitted": _Warning(
        "The positions differ from the model's, so the filter was fitted again. Only the model's "
        "names and voices were used."
    ),
    "guide_backed_up": _Warning("The previous {original} was kept as {backup}."),
}

WARNING_TEMPLATES = _GUIDE | _DECODING | _TRACKS | _CHANNELS | _REPAIRS | _OUTPUTS
