import pytest
from support.parties import NAMES, joint_parameters, keyed

from fhe_gpu.multiparty import Group


@pytest.fixture(scope="session")
def two_of_three(device, tmp_path_factory):
    """Depth 5, with keys for rotations to the left."""
    group = Group(NAMES, joint_parameters(5), threshold=2, rotations=[1 << i for i in range(11)])
    return keyed(group, tmp_path_factory.mktemp("parties"), device)


@pytest.fixture
def small(tmp_path):
    """A new group of depth 1, for tests that use up or spoil its parties."""
    group = Group(NAMES, joint_parameters(1), threshold=2, rotations=[], results=8)
    return keyed(group, tmp_path)
