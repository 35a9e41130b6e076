from typing import Any

from numpy import ndarray

type NDArray[ScalarT] = ndarray[Any, ScalarT]
type ArrayLike = Any
type DTypeLike = Any
