from contextlib import closing

import pytest

from .farm import Farm


@pytest.fixture
def farm(tmp_path):
    with closing(Farm(tmp_path)) as farm:
        yield farm
