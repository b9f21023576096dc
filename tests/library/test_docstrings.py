import doctest

import pytest

from fedelm import estimators, solving


@pytest.mark.parametrize("module", [estimators, solving])
def test_the_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted > result.failed == 0
