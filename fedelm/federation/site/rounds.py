"""A site's answers to the requests that set a problem up and solve it."""

from functools import partial

from fedelm.federation.protocol import messages as m
from fedelm.federation.site.epoch import Epoch, after, check, handle
from fedelm.federation.site.row_pass import prepare
from fedelm.losses import LOSSES, Likelihood
from fedelm.optim.expansion import LikelihoodTerm, Term
from fedelm.optim.linear import packed_size
from fedelm.optim.local_update import SquaredUpdate
from fedelm.optim.rounds import Linearise, Linearised, Marginals, Start, Step, StepSums
from fedelm.optim.terms import RobustTerm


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
    again = request.layer.rules is not None or isinstance(LOSSES[request.loss], Likelihood)
    return prepare(
        request,
        epoch.spooled_rows if again else epoch.training_rows,
        epoch.holdout,
        epoch.resources,
        epoch.rows_with_weight[0],
    )


@handle.register
def _start(request: Start, epoch: Epoch) -> Marginals:
    term = term_for(epoch, request.Z.shape)
    check(request.shape is None or request.shape.shape == (packed_size(len(request.Z)),))
    prepared, _, mass = after(epoch.prepared)
    epoch.started = LOSSES[prepared.loss].update(term, request, mass)
    return epoch.started.marginals


@handle.register
def _step(request: Step, epoch: Epoch) -> StepSums:
    check(request.robust == isinstance(term_for(epoch, request.Z.shape), RobustTerm))
    return after(epoch.started).step(request)


@handle.register
def _linearise(request: Linearise, epoch: Epoch) -> Linearised:
    term = term_for(epoch, request.Z.shape)
    check(isinstance(term, LikelihoodTerm) and request.coupled == term.loss.coupled)
    check(request.reveal in ("nothing", after(epoch.prepared)[0].reveal))
    assert isinstance(term, LikelihoodTerm)
    sums = term.linearise(request)
    if isinstance(epoch.started, SquaredUpdate):
        epoch.started.take(after(term.expansion)[0])
    return sums


@handle.register
def _validate(request: m.Validate, epoch: Epoch) -> m.ValidationSums:
    return m.ValidationSums(term_for(epoch, request.Z.shape).validate(request.Z))


def term_for(epoch: Epoch, shape: tuple[int, ...]) -> Term:
    request, term, _ = after(epoch.prepared)
    neurons = request.layer.neurons + request.intercept
    check(shape == (neurons, len(request.folds.trains), request.encoding.schema.outputs))
    return term
