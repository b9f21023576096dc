"""The site's half of a round.

    U_j = V_j - Z
    B_j = (C G_j + w_j P)^-1 (C H_j'T_j + w_j P (Z - U_j))
    V_j = V_j + alpha (B_j - Z)

The code solves for B_j - Z, so that rounding errors shrink as the rounds converge.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fedelm.arrays import Array
from fedelm.optim import mixed_norm
from fedelm.optim.anderson import History
from fedelm.optim.backend import times
from fedelm.optim.linear import Preconditioner, Solver, inner, unpacked
from fedelm.optim.rounds import COARSE_REACH, COARSE_UNIT, Marginals, Setting, Start, Step, StepSums
from fedelm.optim.terms import RobustTerm, SquaredTerm

_SHARED = WeakValueDictionary[object, Any]()
"""The sites of one process get the same `Start`, and so share its shape and each P's factor."""


def rebased(V: Array, Z: Array, old: Preconditioner, new: Preconditioner, growth: float) -> Array:
    """Carry V over to a new P so that the dual P (V - Z) keeps its value, times `growth`."""
    return Z + new.solve(old.times(V - Z) * growth)


def local_update(term: SquaredTerm | RobustTerm, start: Start, mass: float) -> "LocalUpdate":
    if isinstance(term, RobustTerm):
        return RobustUpdate(term, start, mass)
    return SquaredUpdate(term, start, mass)


class LocalUpdate(ABC):
    """Holds V_j, the factor and the acceleration's history. Subclasses bring the loss."""

    marginals: Marginals

    def __init__(self, start: Start, mass: float) -> None:
        self._w = start.equal_share + start.share_by_mass * mass
        self._shape = None if start.shape is None else _SHARED.get(key := start.shape.tobytes())
        if self._shape is None and start.shape is not None:
            self._shape = _SHARED[key] = unpacked(start.shape)
        self._V = self._B = start.Z
        self._balanced = start.descent
        self._history = History(start.Z.size)
        self._setting: Setting | None = None
        self._solve: Solver | None = None

    def step(self, request: Step) -> StepSums:
        Z, setting = request.Z, request.setting
        self._P_now = self._P(setting)  # Held, so that the other sites find it.
        wP = self._P_now * self._w
        if request.mix is not None:
            self._mix(request.mix)
        if self._setting and self._setting != setting:
            self._rebase(Z, self._setting, setting)
        if self._solve is None or setting != self._setting:
            self._solve, self._setting = self._factor(setting.sigma, wP), setting

        pull, sums = self._pull(request)
        if request.descent is not None:
            self._V = Z + wP.solve(pull - self._w * setting.C * request.descent)
        wPU = wP.times(self._V - Z)
        move = self._solve(pull - wPU)  # B_j - Z
        if request.coarse:
            sums.W[:] = np.rint(move.clip(-COARSE_REACH, COARSE_REACH) * (self._w / COARSE_UNIT))
            move = sums.W * (COARSE_UNIT / self._w)
        self._V = self._V + request.alpha * move

        wP_move = wP.times(move)
        self._history.store(request.slot, self._V)
        sums = replace(
            sums,
            W=sums.W if request.coarse else self._w * self._V,
            overlaps=self._history.overlaps(request.slot, move, wP_move),
            squares=np.array([np.vdot(x, x) for x in (self._B - Z, self._B, wPU)]),
            balance=np.array([np.vdot(move, wP_move), 0, 0]),
        )
        self._B = Z + move
        return self._finish(request, sums, move, wPU + wP_move)

    @property
    def B(self) -> Array:
        return self._B

    def resume(self, V: Array, setting: Setting) -> None:
        """Before the first round, take the V_j that other rounds left under this setting."""
        self._V, self._setting = V, setting

    def _mix(self, mix: Array) -> None:
        self._V = self._history.mixed(mix).reshape(self._V.shape)

    def _rebase(self, Z: Array, old: Setting, new: Setting) -> None:
        growth = new.C / old.C if self._balanced else 1
        self._V = rebased(self._V, Z, self._P(old), self._P(new), growth)

    def _P(self, setting: Setting) -> Preconditioner:
        P = Preconditioner(self._shape, setting.weight, setting.ridge)
        shared: Preconditioner = _SHARED.setdefault((id(self._shape), P.weight, P.ridge), P)
        return shared

    @abstractmethod
    def _factor(self, sigma: float, wP: Preconditioner) -> Solver:
        """Solve with sigma G_j + w_j P."""

    @abstractmethod
    def _pull(self, request: Step) -> tuple[Array, StepSums]:
        """The data's pull on B_j at Z, and the sums that are known before the solve."""

    @abstractmethod
    def _finish(self, request: Step, sums: StepSums, move: Array, pull_at_B: Array) -> StepSums:
        """Add the sums that need B_j."""


class SquaredUpdate(LocalUpdate):
    def __init__(self, term: SquaredTerm, start: Start, mass: float) -> None:
        super().__init__(start, mass)
        self._term = term
        self._B_history = History(start.Z.size)
        self.marginals = term.marginals()
        if start.descent:
            self.marginals = replace(self.marginals, descent=term.loss(start.Z)[1])

    def take(self, term: SquaredTerm) -> None:
        """Go on with another expansion of the same loss. V_j stays, and the factor is made anew."""
        self._term, self._solve = term, None

    def _factor(self, sigma: float, wP: Preconditioner) -> Solver:
        grams = {id(problem.gram): problem.gram for problem in self._term.problems}  # Folds may share one.
        factors = {key: gram.solver(sigma, wP) for key, gram in grams.items()}
        solvers = [factors[id(problem.gram)] for problem in self._term.problems]
        return lambda X: np.stack([solve(X[:, k]) for k, solve in enumerate(solvers)], axis=1)

    def _pull(self, request: Step) -> tuple[Array, StepSums]:
        losses, descents = self._term.loss(request.Z)
        return request.setting.C * descents, replace(request.blank(), loss=losses)

    def _finish(self, request: Step, sums: StepSums, move: Array, pull_at_B: Array) -> StepSums:
        # Y_j = C (T_j - H_j B_j), so H_j'Y_j is the pull at B_j, and <Y_j, Y> = C (<Y_j, T_j> - <pull, B>).
        C, B = request.setting.C, self._B
        linear = C * np.array([p.TT - np.vdot(B[:, k], p.HT) for k, p in enumerate(self._term.problems)])
        overlaps = C * (linear.sum() - self._B_history.overlaps(request.slot, B, pull_at_B))
        return replace(
            sums, dual_linear=linear, dual_square=C * (linear - inner(B, pull_at_B)), dual_overlaps=overlaps
        )


class RobustUpdate(LocalUpdate):
    """Adds the split E_j = H_j B_j - T_j, with penalty sigma and state e_j:

    E_j = prox of (C / sigma) loss, at e_j
    B_j = (sigma G_j + w_j P)^-1 (sigma H_j'(T_j + 2 E_j - e_j) + w_j P (Z - U_j))
    e_j = e_j + alpha (H_j B_j - T_j - E_j)
    """

    def __init__(self, term: RobustTerm, start: Start, mass: float) -> None:
        super().__init__(start, mass)
        self._term, self._c, self._T = term, term.weights[:, :, None], term.batches.whole.T[:, None]
        self._e = self._E = term.batches.outputs(start.Z) - self._T
        self._e_history = History(self._e.size)
        self.marginals = term.marginals(len(start.Z))

    def _mix(self, mix: Array) -> None:
        super()._mix(mix)
        self._e = self._e_history.mixed(mix).reshape(self._e.shape)

    def _rebase(self, Z: Array, old: Setting, new: Setting) -> None:
        super()._rebase(Z, old, new)
        E = self._split(old)
        self._e = E + (new.C / new.sigma) / (old.C / old.sigma) * (self._e - E)

    def _factor(self, sigma: float, wP: Preconditioner) -> Solver:
        return self._term.gram.solver(sigma, wP)

    def _split(self, setting: Setting) -> Array:
        return mixed_norm.prox(self._e, setting.C / setting.sigma * self._c, self._term.r, 1)

    def _pull(self, request: Step) -> tuple[Array, StepSums]:
        Z, sigma = request.Z, request.setting.sigma
        self._E_before, self._E = self._E, self._split(request.setting)
        E = self._E
        Y = sigma * (E - self._e)
        self._R = R = np.empty_like(E)  # H_j Z - T_j
        products = np.zeros((len(Z), 2, *Z.shape[1:]))
        for rows, H in self._term.batches.blocks():
            R[rows] = times(H, Z) - self._T[rows]
            products += times(H.T, np.stack([Y[rows], sigma * (E[rows] - R[rows])], axis=1))
        D = products[:, 0]
        loss = inner(self._c, mixed_norm.row_norms(R, self._term.r))
        return D + products[:, 1], replace(
            request.blank(), D=D, loss=loss, dual_linear=(Y * self._T).sum(axis=(0, 2))
        )

    def _finish(self, request: Step, sums: StepSums, move: Array, pull_at_B: Array) -> StepSums:
        sigma, change = request.setting.sigma, self._E - self._E_before
        mismatch = self._R + self._term.batches.outputs(move) - self._E
        self._e = self._e + request.alpha * mismatch
        self._e_history.store(request.slot, self._e)
        return replace(
            sums,
            overlaps=sums.overlaps + self._e_history.overlaps(request.slot, mismatch, sigma * mismatch),
            balance=sums.balance + np.array([0, np.vdot(mismatch, mismatch), np.vdot(change, change)]),
        )
