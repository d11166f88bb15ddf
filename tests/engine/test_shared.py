"""What is made or read once, for all panels."""

import numpy as np

import gpupca
from gpupca.backend import select_device
from gpupca.engine.guess import guess_from_maps
from gpupca.engine.matrix import open_matrix
from gpupca.field.working import DeviceConstants
from tests.helpers import climate


def test_a_constant_from_one_lane_is_ready_for_another(cupy):
    device = select_device("cuda")
    constants = DeviceConstants(device, np.dtype("f4"))
    with device.lane(0):
        made = constants.shared("ramp", lambda: 2 * device.put(np.arange(3)))
        with device.lane(1):
            assert device.get(made + 1).tolist() == [1, 3, 5]


def test_the_guess_at_the_land_reads_one_member():
    field = climate(40, 4, 5).expand_dims(member=30)
    with open_matrix(gpupca.open_field(field)) as matrix:
        guess = guess_from_maps(matrix.passes.work, matrix.passes.executor.read_maps)
    np.testing.assert_array_equal(guess.present, field[0, 0].notnull().values.ravel())
    assert guess.values_read == 2 * field[0, 0].size
