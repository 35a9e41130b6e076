"""The separation methods. Option choices, help and contract tests are derived from this table."""

from dataclasses import dataclass
from typing import Literal

MixingType = Literal["instant", "room"]
FilterType = Literal["fixed", "adaptive"]


@dataclass(frozen=True)
class Method:
    name: str
    mixing: MixingType
    module: str  # relative to icasep.bss; see icasep.bss.interface
    assumptions: str
    use_case: str
    options: tuple[str, ...] = ()  # the method-specific fields of Settings


# The first method of each mixing type is its default.
METHODS = {
    method.name: method
    for method in (
        Method(
            "extended-infomax",
            "instant",
            "ica.extended_infomax",
            assumptions="Independent sources, each sub- or super-Gaussian",
            use_case="Any panned or electrically mixed recording",
            options=("switch", "learning", "step"),
        ),
        Method(
            "infomax",
            "instant",
            "ica.infomax",
            assumptions=(
                "Independent sources, super-Gaussian (logistic, tanh) or sub-Gaussian (cube)"
            ),
            use_case="Studying the classical rule, and where it fails",
            options=("score", "gradient", "learning", "step"),
        ),
        Method(
            "fastica",
            "instant",
            "ica.fastica",
            assumptions="Independent sources, at most one of them Gaussian",
            use_case="Comparing with other tools, where it is the usual choice",
            options=("contrast", "extraction"),
        ),
        Method(
            "kurtosis",
            "instant",
            "ica.kurtosis",
            assumptions="Independent sources, at most one with no excess kurtosis; no outliers",
            use_case="Studying the simplest measure of non-Gaussianity",
            options=("learning",),
        ),
        Method(
            "amuse",
            "instant",
            "ica.amuse",
            assumptions="Uncorrelated sources whose autocorrelations differ at one lag",
            use_case="A few sources with very different spectra, in closed form",
            options=("lags", "lag_zero"),
        ),
        Method(
            "sobi",
            "instant",
            "ica.sobi",
            assumptions="Uncorrelated sources with different spectra; they may be Gaussian",
            use_case="Coloured noises, tones and other steady sounds",
            options=("lags", "lag_zero"),
        ),
        Method(
            "ffdiag",
            "instant",
            "ica.ffdiag",
            assumptions="The same as sobi, but does not rely on the whitening",
            use_case="Coloured sources in white sensor noise, with --no-lag-zero",
            options=("lags", "lag_zero"),
        ),
        Method(
            "qdiag",
            "instant",
            "ica.qdiag",
            assumptions="The same as ffdiag; it solves for one output at a time",
            use_case="ffdiag does not converge: no step of this one raises the cost",
            options=("lags", "lag_zero"),
        ),
        Method(
            "convolutive",
            "room",
            "iva.convolutive",
            assumptions="Independent sources at fixed positions, with time-varying loudness",
            use_case="Any recording made with microphones",
        ),
        Method(
            "auxiva",
            "room",
            "iva.auxiva",
            assumptions="Each source's level varies at all frequencies together",
            use_case="A plain baseline for speech, at one window",
        ),
        Method(
            "ilrma",
            "room",
            "iva.ilrma",
            assumptions="Each source's spectrogram is a sum of a few fixed spectra",
            use_case="A plain baseline for music, at one window",
        ),
    )
}


def get_default_method(mixing: MixingType) -> Method:
    return next(method for method in METHODS.values() if method.mixing == mixing)
