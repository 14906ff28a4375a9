import numpy as np
import pytest

import opweave as ow


@pytest.fixture
def saved(tmp_path):
    """Return the model that a function becomes when it is saved and loaded."""

    def save(function, *shapes, dtype=np.float32, name="saved"):
        ow.save(function, tmp_path / name, *(ow.TensorSpec(dtype, shape) for shape in shapes))
        return ow.load(tmp_path / name)

    return save
