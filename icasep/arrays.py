"""The array type shared by every layer."""

from typing import Any

from numpy.typing import NDArray

# Precision varies by design (float32 audio, float64 matrices), so docstrings give the shapes.
type Array = NDArray[Any]
