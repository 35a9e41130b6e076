"""Blind measurements of a separation: the SDR estimate and tests of independence."""
