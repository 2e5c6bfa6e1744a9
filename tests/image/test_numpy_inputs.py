"""Tables and pictures take the arrays that users hold."""

import numpy as np
import pytest

from pyg_merge.image.exports import region_table
from pyg_merge.image.overlay import draw_volume


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.uint64])
def test_a_table_of_labels_with_no_sign(dtype):
    table = region_table(np.array([[0, 1, 1], [0, 0, 1]], dtype), None)
    assert (table["label"].tolist(), table["area"].tolist()) == ([1], [3])


def test_a_volume_is_drawn_with_an_array_for_its_spacing():
    volume = np.arange(60).reshape(3, 4, 5)
    picture = draw_volume(volume, volume // 7, np.array([2.0, 1, 1]))
    assert picture.shape == (4 + 8 + 6, 5 + 8 + 6, 3)
