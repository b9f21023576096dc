"""A site's answers to the requests that set a problem up and solve it."""

from dataclasses import dataclass, replace

from fedelm.federation.protocol.rounds import Prepare, Prepared, PrepareWithin, Validate, ValidationSums
from fedelm.federation.site.row_pass import prepare
from fedelm.federation.site.site import Site, after, answers, check
from fedelm.federation.site.spool import Spool
from fedelm.federation.site.statistics import Training
from fedelm.losses import LOSSES
from fedelm.losses.squared import Squared
from fedelm.noise import COVARIANCE
from fedelm.optim.expansion import LikelihoodTerm, Term
from fedelm.optim.linear import packed, packed_size, unpacked
from fedelm.optim.local_update import LocalUpdate, SquaredUpdate, local_update
from fedelm.optim.own_intercept import OwnIntercept, eliminated
from fedelm.optim.rounds import Linearise, Linearised, Marginals, Start, Step, StepSums
from fedelm.optim.terms import RobustTerm


@dataclass
class Problem:
    """This site's part of the problem that `Prepare` set up."""

    setup: Prepare
    term: Term
    sums: Prepared
    update: LocalUpdate | None = None
    """From `Start` on."""


@answers(Prepare)
def _prepare(request: Prepare, site: Site) -> Prepared:
    site.drop(Problem)  # Its matrices make room for the new ones.
    training = site[Training]
    check(request.encoding.schema == training.schema)
    once = request.layer.rules is None and isinstance(LOSSES[request.loss], Squared)
    blocks = training.rows if once else training.spool.blocks
    if (forest := request.layer.forest) and forest.is_lone:
        blocks = Spool(training.schema, (b[forest.unseen(b.draw, training.holdout)] for b in blocks())).blocks
    term, sums = prepare(request, blocks, training.holdout, site.resources, site.facts.training_rows)
    training.blur(request.blur, (COVARIANCE,), sums.moments)
    site.keep(Problem(request, term, sums))
    return sums


@answers(PrepareWithin)
def _prepare_within(request: PrepareWithin, site: Site) -> Prepared:
    sums, problem = _prepare(request, site), site[Problem]
    if isinstance(term := problem.term, LikelihoodTerm):
        problem.term = OwnIntercept(term.loss, term.batches)
        return sums
    product = unpacked(sums.grams[0])
    return replace(sums, grams=packed(eliminated(product, len(product)))[None])


@answers(Start)
def _start(request: Start, site: Site) -> Marginals:
    term = term_for(site, request.Z.shape)
    check(request.shape is None or request.shape.shape == (packed_size(len(request.Z)),))
    problem = site[Problem]
    mass = LOSSES[problem.setup.loss].mass(problem.sums.rows, problem.sums.mass)
    if isinstance(term, LikelihoodTerm):
        term, mass = after(term.expansion)
    problem.update = local_update(term, request, mass)
    return problem.update.marginals


@answers(Step)
def _step(request: Step, site: Site) -> StepSums:
    check(request.robust == isinstance(term_for(site, request.Z.shape), RobustTerm))
    return after(site[Problem].update).step(request)


@answers(Linearise)
def _linearise(request: Linearise, site: Site) -> Linearised:
    term = term_for(site, request.Z.shape)
    check(isinstance(term, LikelihoodTerm) and request.coupled == term.loss.coupled)
    check(request.reveal in ("nothing", site[Problem].setup.reveal))
    assert isinstance(term, LikelihoodTerm)
    sums = term.linearise(request)
    if isinstance(update := site[Problem].update, SquaredUpdate):
        update.take(after(term.expansion)[0])
    return sums


@answers(Validate)
def _validate(request: Validate, site: Site) -> ValidationSums:
    return ValidationSums(term_for(site, request.Z.shape).validate(request.Z))


def term_for(site: Site, shape: tuple[int, ...]) -> Term:
    request = site[Problem].setup
    neurons = request.layer.neurons + request.intercept
    check(shape == (neurons, len(request.folds.trains), request.encoding.schema.outputs))
    return site[Problem].term
