"""Blind source separation: mathematics on arrays, with no files and no printing."""
