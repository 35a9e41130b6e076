"""Determined convolutive separation, with one unmixing matrix per frequency bin."""
