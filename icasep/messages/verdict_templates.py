"""The diagnostics that make up the verdict's reasons. docs/verdict.md lists the codes."""

from icasep.messages.template import Advice, MessageTemplate

_FITTED = ("model",)  # with --model, no option of the fit applies
_CHANGE_MODEL = "apply a --model fitted on other audio"
_LOWER_COUNT = Advice("Try a lower --sources, or omit it.", requires="sources")

_USE_DEREVERB = Advice("Use --dereverb to reduce it.", unless=("dereverb",))

_RESULT = {
    "separated": MessageTemplate("info", "Every source is clean, or clearly cleaner than it was."),
    "output_unimproved": MessageTemplate(
        "partial", "No improvement could be shown for {outputs:output}, so the input is returned."
    ),
    "low_improvement": MessageTemplate(
        "partial", "Other sound remains in {outputs:output}, reduced by as little as {gain_db} dB."
    ),
    "outputs_correlated": MessageTemplate("partial", "Some sound is in more than one output."),
    "outputs_dependent": MessageTemplate(
        "partial",
        "Some outputs still share sound: there may be more sources than channels, or loud noise.",
        Advice("Record with a microphone for each source."),
    ),
    "large_residual": MessageTemplate(
        "partial",
        "{fraction:.0%} of the power is in no output: there is loud noise, or an undetected "
        "source.",
        Advice("Try --sources {suggested_count}.", unless=(*_FITTED, "tracks")),
    ),
    "not_converged": MessageTemplate("partial", "The fit did not converge. Listen to the result."),
    "too_short": MessageTemplate(
        "partial",
        "{seconds:.1f} s of sound is too little for a reliable fit, which needs {min_seconds:g} s.",
        Advice("Use a longer take, or apply a --model fitted on one."),
    ),
    "inseparable_channels": MessageTemplate("poor", "Nothing could be separated: {cause}."),
    "gaussian_sources": MessageTemplate(
        "poor",
        "The sources are stationary Gaussian noise, which no blind method can separate.",
        Advice(f"Record them separately, or {_CHANGE_MODEL}.", unless=_FITTED),
    ),
    "stationary_tones": MessageTemplate(
        "partial",
        "The input is steady tones, which were separated by pitch. Several tones from one source, "
        "or sources that play the same note, cannot be detected.",
    ),
    "sustained_notes": MessageTemplate(
        "partial",
        "The outputs appear clean, but a sustained note can be in the wrong output undetected.",
        Advice("Listen for that; a microphone close to each instrument prevents it."),
    ),
    "uncompensated_delays": MessageTemplate(
        "partial",
        "The sources reach the channels with delays or reverberation, which instant mixing cannot "
        "undo.",
        Advice("Use --mixing room.", unless=(*_FITTED, "instant_method")),
        Advice("Use the default method, with --mixing room.", requires="instant_method"),
    ),
    "channels_misaligned": MessageTemplate(
        "poor",
        "The same sound is in {outputs:output}, {delay_ms:.0f} ms apart.",
        Advice(
            "If the channels came from separate recorders, give their files to --tracks, which "
            "aligns them.",
            unless=(*_FITTED, "tracks"),
        ),
    ),
    "method_crosstalk": MessageTemplate(
        "partial",
        "With these options, {method} leaves crosstalk at {crosstalk_db:+.0f} dB in one output, "
        "though the recording can be separated.",
        Advice("Use the default method with its defaults."),
    ),
    "unstable_score": MessageTemplate(
        "poor",
        "The {score} score is unstable for these sources: it suits {kind}-Gaussian ones, and the "
        "gammas of one pair multiply to {gamma_product:.2f}, which is under 1.",
        Advice("Use --method extended-infomax, which selects a score for each source."),
    ),
}

_SOURCE_COUNT = {
    "single_source": MessageTemplate(
        "partial",
        "Only one source was detected. If there are more, the channels are too similar: move the "
        "microphones apart.",
        Advice("If you know the count, even 1, give --sources.", unless=("tracks",)),
    ),
    "fewer_sources_detected": MessageTemplate(
        "partial",
        "Only {detected_count} of the {requested_count} sources were detected, so another output "
        "may be silent, or hold only reverberation, noise or part of a source.",
        _LOWER_COUNT,
    ),
    "more_sources_detected": MessageTemplate(
        "partial",
        "{detected_count} sources were detected, but the output count is {requested_count}. "
        "Some share an output, or are in the residual.",
        Advice("Give --sources {detected_count} to get them all."),
    ),
    "possible_extra_source": MessageTemplate(
        "partial",
        "There may be more than {source_count} sources.",
        Advice(
            "If you hear two in one output, give --sources {suggested_count}.", unless=("tracks",)
        ),
    ),
    "outputs_shared": MessageTemplate(
        "partial",
        "{detected_count} sources had to share {output_count} outputs.",
        Advice("Give --sources {detected_count}.", unless=("tracks",)),
    ),
    "uncertain_speakers": MessageTemplate(
        "partial",
        "One person may be speaking in {outputs:output}.",
        Advice("If so, give --sources {suggested_count}."),
    ),
    "source_without_track": MessageTemplate(
        "partial",
        "A speaker has no track of their own, and is on another's.",
        Advice(
            "For a file per source, give the microphones as the channels of one file, without "
            "--tracks."
        ),
    ),
}

_TIME_VARIATION = {
    "transition_mixed": MessageTemplate(
        "partial",
        "A short interval between changes is still mixed, as when a gain changes slowly.",
        Advice("Listen around the times of the changes."),
    ),
    "frequent_changes": MessageTemplate(
        "partial",
        "The mixing changes often: more sources than channels may take turns, or a source moves.",
        Advice("Check that each source stays on its output, or use more microphones."),
    ),
    "late_convergence": MessageTemplate(
        "partial",
        "Learning the sources took until {seconds:.0f} s, and the figures apply from there on.",
        Advice("Without --live, all of the audio is separated."),
    ),
    "no_signal": MessageTemplate(
        "poor", "The stream was silent or too short to fit, so it passed through unchanged."
    ),
}

_SAVED_MODEL = {
    "unknown_source": MessageTemplate(
        "partial",
        "Some sound comes from a position that the model lacks, and may be in the residual or in "
        "the wrong output.",
    ),
    "model_unchecked": MessageTemplate(
        "partial", "There is too little sound to check the model on."
    ),
    "schedule_not_applied": MessageTemplate(
        "partial",
        "People changed seats in the model's recording. This input gets only the seating that "
        "lasted longest, so an output may hold different people at different times.",
        Advice("If they move here too, separate a file without --model.", requires="model"),
    ),
    "model_mismatch": MessageTemplate(
        "partial",
        "The model may not fit this recording.",
        Advice("If anything has moved, separate without --model.", requires="model"),
    ),
}

_CAUSES = {
    "cause_clipping": MessageTemplate(
        "info",
        "The input clips, and the sources mix wherever it does.",
        Advice("Record at a lower level."),
    ),
    "cause_lossy_codec": MessageTemplate(
        "info",
        "The input came through a lossy codec, which blurs the differences between channels.",
        Advice("Use the original WAV or FLAC if there is one."),
    ),
    "cause_wind": MessageTemplate(
        "info",
        "Wind or rumble masks the low frequencies.",
        Advice("Apply a high-pass filter at 100 Hz before separating, or use a windshield."),
    ),
    "cause_noise": MessageTemplate(
        "info", "There is steady noise.", Advice("Put the microphones closer to the sources.")
    ),
    "cause_sustained_notes": MessageTemplate(
        "info",
        "Sustained notes carry little evidence of their source.",
        Advice("Use a longer and more varied take, or a microphone close to each instrument."),
    ),
    "cause_underdetermined": MessageTemplate(
        "info",
        "More sources are active at once than there are channels.",
        Advice("Another microphone would help most."),
    ),
    "cause_fixed_filter": MessageTemplate(
        "info",
        "A fixed filter needs a channel for each source, and sources that do not move.",
        Advice("Omit {flag} to let icasep select the filter."),
    ),
    "cause_panned_mix": MessageTemplate(
        "info",
        "A finished mix is separated only by stereo position, so sources that share a position "
        "stay together.",
        Advice("Use the separate tracks if you have them.", unless=("tracks",)),
    ),
    "cause_forced_instant_mixing": MessageTemplate(
        "info", "If microphones made this recording, use --mixing room, which undoes their delays."
    ),
    "cause_loud_bleed": MessageTemplate(
        "info",
        "A microphone may pick up the other sources as loudly as its own.",
        Advice("Move it closer to its source, or turn it away from the loudest one."),
    ),
    "cause_reverberation": MessageTemplate(
        "info",
        "The likely cause is reverberation.",
        _USE_DEREVERB,
        Advice("Put the microphones closer to the sources, or further apart."),
        Advice("If a source has no output, give --sources.", unless=("sources", "tracks")),
    ),
}

_REVERBERATION = {
    "reverberant_speech": MessageTemplate("info", "The speech has reverberation.", _USE_DEREVERB),
    "dereverberated": MessageTemplate(
        "info", "Late reverberation was removed from {channels:channel}."
    ),
    "no_reverberation": MessageTemplate(
        "info", "No reverberant speech was detected, so no reverberation was removed."
    ),
}

VERDICT_TEMPLATES = (
    _RESULT | _SOURCE_COUNT | _TIME_VARIATION | _SAVED_MODEL | _CAUSES | _REVERBERATION
)
