"""Read recordings by position, measure them, and prepare them for a fit."""
