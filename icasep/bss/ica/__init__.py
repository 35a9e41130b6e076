"""Independent component analysis (ICA) of instantaneous mixtures; see bss/interface.py."""
