import doctest

import pytest

from fedelm import errors
from fedelm.estimators import elm, solving


@pytest.mark.parametrize("module", [elm, solving, errors])
def test_the_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted > result.failed == 0
