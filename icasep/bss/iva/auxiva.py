"""AuxIVA (Ono 2011) with a time-varying Gaussian source model."""

from icasep.arrays import Array
from icasep.bss.interface import Excerpts, Fit
from icasep.bss.iva.iva import compute_broadband_weights, fit_single_window
from icasep.settings import Settings


def fit(excerpts: Excerpts, settings: Settings, initial: Array | None) -> Fit:
    return fit_single_window(excerpts, settings, initial, compute_broadband_weights)
