import doctest

import pytest

from fedelm import spelling
from fedelm.estimators import elm, solving


@pytest.mark.parametrize("module", [elm, solving, spelling])
def test_the_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted > result.failed == 0
