import numpy as np

from fedelm.optim.anderson import History, Mixer


def iterate(F, x, steps, enabled):
    mixer, history = Mixer(enabled=enabled), History(x.size)
    for _ in range(steps):
        image = F(x)
        history.store(mixer.slot, image)
        x = history.mixed(mixer.advance(history.overlaps(mixer.slot, image - x, image - x)))
    return x


def test_a_slow_linear_map_is_solved_in_about_as_many_steps_as_it_has_dimensions():
    rates, b = np.linspace(0.5, 0.999, 6), np.ones(6)
    exact = b / (1 - rates)
    np.testing.assert_allclose(iterate(lambda x: rates * x + b, np.zeros(6), 40, True), exact, rtol=1e-6)
    np.testing.assert_allclose(
        iterate(lambda x: rates * x + b, np.zeros(6), 40, False), exact * (1 - rates**40)
    )


def test_a_point_whose_residual_grew_is_discarded():
    mixer, history = Mixer(), History(2)
    for residual in np.array([[1.0, 0.0], [0.0, 0.5], [3.0, 3.0]]):
        mix = mixer.advance(history.overlaps(mixer.slot, residual, residual))
    assert mix.nonzero()[0].tolist() == [1]


def test_a_fixed_point_stays_put():
    np.testing.assert_allclose(iterate(lambda x: x, np.ones(3), 30, True), 1)
