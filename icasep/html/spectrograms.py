"""Spectrogram images without axes. The axis labels are HTML, so they are legible at any width."""

import io
from base64 import b64encode

import numpy as np
from PIL import Image

from icasep.arrays import Array

DYNAMIC_RANGE_DB = 75
# Lightness increases with level, so the colormap is readable with colour blindness.
COLORMAP_STOPS = np.array(
    [(0, 0, 4), (80, 18, 123), (182, 54, 121), (251, 136, 97), (252, 253, 191)]
)


def render_spectrograms(*powers: Array) -> list[str]:
    """Return a data URL for each (frames, bands) power array, on a shared colour scale."""
    levels_db = 10 * np.log10(np.array(powers) + 1e-30)
    floor_db = max(float(levels_db.max()), -120) - DYNAMIC_RANGE_DB
    color_indices = np.clip((levels_db - floor_db) * (255 / DYNAMIC_RANGE_DB), 0, 255).astype(
        np.uint8
    )
    stop_indices = np.linspace(0, 255, len(COLORMAP_STOPS))
    palette = np.array(
        [np.interp(range(256), stop_indices, component) for component in COLORMAP_STOPS.T], np.uint8
    ).T
    return [_encode_jpeg_url(palette[image.T[::-1]]) for image in color_indices]


def _encode_jpeg_url(pixels: Array) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"
