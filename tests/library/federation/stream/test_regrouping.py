from dataclasses import replace

import numpy as np
import pytest

from fedelm.errors import InputError, PolicyError
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.streaming import AddRows, Poll
from streams import GRANTED, LINEAR, Followed, is_optimal, line


def lots(*seeds):
    return [line(20, seed) for seed in seeds]


@pytest.mark.parametrize(
    "options", [LINEAR, {"loss": "l21", "lambda1": 0.0, "neurons": 4, "tol": 0.05}], ids=str
)
def test_a_site_leaves_another_joins_and_the_first_returns_with_its_rows_aged(tmp_path, options):
    first, second, third, fourth = lots(0, 1, 2, 3), lots(4, 5), lots(6), lots(7, 8)
    sites = Followed(tmp_path, first, rules=GRANTED, forget=0.5, **options)
    sites.seat(0, 1, 2)
    sites.update()
    sites.file(2).unlink()
    sites.seat(0, 1)
    model = sites.update(*second)
    assert model.summary.site_names == ("s0", "s1") and model.summary.history[-1].left == ("s2",)
    assert is_optimal(model, *sites.optimum(model, first[:2] + second, np.repeat([0.5, 1], 40)))
    sites.seat(0, 1, 3)
    assert sites.update() is None
    assert sites.update(*third).summary.history[-1].joined == ("s3",)
    sites.seat(0, 1, 2, 3)
    model, ages = sites.update(*fourth), np.repeat([3, 3, 3, 1, 2, 2, 1, 0, 0], 20)
    assert is_optimal(model, *sites.optimum(model, first + second + third + fourth, 0.5**ages))


@pytest.mark.parametrize(("strict", "then"), [(2, (0, 1)), (0, (0, 1)), (3, (0, 1, 2, 3)), (0, (0, 1, 2, 3))])
def test_no_sum_is_taken_over_other_sites_unless_all_grant_it(tmp_path, strict, then):
    sites = Followed(tmp_path, lots(0, 1, 2, 3), rules=GRANTED, **LINEAR)
    sites.configs[strict] = replace(sites.configs[strict], policy=None)
    sites.seat(0, 1, 2)
    sites.update()
    sites.seat(*then)
    with pytest.raises(PolicyError, match=rf"Site s{strict}.*allow_site_changes"):
        sites.update(*lots(4, 5))
    assert Poll not in sites.tap.first_of_each_kind()
    sites.seat(0, 1, 2)
    assert sites.update().summary.rows.training == 100


def test_a_stream_that_began_at_one_site_takes_a_second(tmp_path):
    """A lone site needs no covariance of the inputs, and by then its first rows are gone."""
    sites = Followed(tmp_path, lots(0, 1), lambda1=0.0)
    sites.seat(0)
    sites.update()
    sites.seat(0, 1)
    model = sites.update()
    assert is_optimal(model, *sites.optimum(model, lots(0, 1)))


def test_an_update_goes_on_when_one_of_the_sites_that_began_it_is_gone(tmp_path):
    first, new, late = lots(0, 1, 2), lots(3, 4), lots(5)
    sites = Followed(tmp_path, first, rules=GRANTED, forget=0.5, **LINEAR)
    sites.update()
    exchange = sites.tap.exchange

    def dying(request):
        replies = exchange(request)
        if isinstance(wire.decode(request), AddRows):
            raise KeyboardInterrupt
        return replies

    sites.tap.exchange = dying
    with pytest.raises(KeyboardInterrupt):
        sites.update(*new)
    sites.seat(1, 2)
    assert sites.update() is None
    sites.add(2, late[0])
    model = sites.update()
    assert is_optimal(model, *sites.optimum(model, first[1:] + new[1:] + late, np.repeat([0.5, 1], 40)))


def test_a_change_of_sites_does_not_excuse_a_member_that_has_lost_its_state(tmp_path):
    sites = Followed(tmp_path, lots(0, 1, 2), rules=GRANTED, **LINEAR)
    sites.update()
    (tmp_path / "state" / "s1" / "stream.state").unlink()
    sites.seat(0, 1)
    with pytest.raises(InputError, match="Site s1: It holds no state"):
        sites.update()


def test_a_site_that_joins_late_holds_out_the_same_people_in_each_update(tmp_path):
    """Its later rows alone do not show that people recur. One of its first rows is bad."""

    def visits(times, seed):
        ids = np.tile([f"P{number}" for number in range(200)], times)
        return line(len(ids), seed).append_column("patient_id", [ids])

    sites = Followed(tmp_path, [visits(3, seed) for seed in range(4)], rules=GRANTED, holdout=0.3, **LINEAR)
    with sites.file(3).open("a") as file:
        file.write("1,oops,3,P1\n")
    sites.seat(0, 1, 2)
    sites.update()
    sites.seat(0, 1, 2, 3)
    counts = [sites.update(visits(1, 4), visits(1, 5)).summary.rows.training]
    for seed in 6, 7:
        sites.restart()
        counts.append(sites.update(*(visits(1, seed + 9 * j) for j in range(4))).summary.rows.training)
    assert [*np.diff(counts)] == [counts[0] * 4 / 14] * 2
