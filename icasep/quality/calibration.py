"""Weights of the SDR estimate, in the order of `error_features.FEATURE_NAMES`.

`python benchmarks/calibrate_sdr.py` computes them, and with --check compares them with these.
"""

ERROR_WEIGHTS = {
    "adaptive": (20.0, 0.0001, 39000.0, 0.003, 0.33),
    "exact": (1.4, 0.0, 0.0, 0.0, 1.3),
    "fixed": (4.9, 0.63, 19000.0, 0.0049, 1.4),
}
