"""A site's answers to the requests that set a problem up and solve it."""

from functools import partial

from fedelm.federation.protocol import messages as m
from fedelm.federation.site.epoch import Epoch, after, check, handle
from fedelm.federation.site.row_pass import prepare
from fedelm.optim.linear import packed_size
from fedelm.optim.losses import LOSSES
from fedelm.optim.rounds import Marginals, Start, Step, StepSums
from fedelm.optim.terms import RobustTerm, Term


@handle.register
def _prepare(request: m.Prepare, epoch: Epoch) -> m.Prepared:
    epoch.prepared = epoch.started = None
    term, sums = (epoch.stored_term or partial(_term, epoch=epoch))(request)
    epoch.prepared = (
        request,
        term,
        float(sums.rows.sum() if LOSSES[request.loss].robust else sums.mass.sum()),
    )
    return sums


def _term(request: m.Prepare, epoch: Epoch) -> tuple[Term, m.Prepared]:
    check(request.encoding.schema == after(epoch.summed)[0].schema)
    return prepare(request, epoch.training_rows, epoch.holdout, epoch.resources, epoch.rows_with_weight[0])


@handle.register
def _start(request: Start, epoch: Epoch) -> Marginals:
    term = _term_for(epoch, request.Z.shape)
    check(request.shape is None or request.shape.shape == (packed_size(len(request.Z)),))
    prepared, _, mass = after(epoch.prepared)
    epoch.started = LOSSES[prepared.loss].update(term, request, mass)
    return epoch.started.marginals


@handle.register
def _step(request: Step, epoch: Epoch) -> StepSums:
    check(request.robust == isinstance(_term_for(epoch, request.Z.shape), RobustTerm))
    return after(epoch.started).step(request)


@handle.register
def _validate(request: m.Validate, epoch: Epoch) -> m.ValidationSums:
    return m.ValidationSums(_term_for(epoch, request.Z.shape).validate(request.Z))


def _term_for(epoch: Epoch, shape: tuple[int, ...]) -> Term:
    request, term, _ = after(epoch.prepared)
    neurons = request.layer.neurons + request.intercept
    check(shape == (neurons, len(request.folds.trains), request.encoding.schema.outputs))
    return term
