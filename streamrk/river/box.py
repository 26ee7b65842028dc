"""River measures memory by walking through all objects, and from compiled code it would walk into numba."""

import pickle

import numpy as np


class Box[Content]:
    """The walk does not enter an array, so it gets the size of the content's pickle."""

    def __init__(self, content: Content) -> None:
        self._array = np.empty(1, object)
        self._array[0] = content

    @property
    def content(self) -> Content:
        return self._array[0]

    def __sizeof__(self) -> int:
        return len(pickle.dumps(self.content))
