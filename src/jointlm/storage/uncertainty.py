"""The parts of a saved fit that standard errors and degrees of freedom come from. None of them holds a row."""

import numpy as np

from jointlm.core.absorbed import Effects
from jointlm.core.coefficients import Coefficients
from jointlm.core.estimate import SigmaErrors
from jointlm.core.kenward import KenwardRoger
from jointlm.core.linalg import Array
from jointlm.core.maximum import Information
from jointlm.core.moments import Wishart
from jointlm.core.patterns import Patterns
from jointlm.core.slopes import Explicit, Forms, Grams, Uncorrelated
from jointlm.core.structural import Structural
from jointlm.core.structure import Structure
from jointlm.results.references import KenwardRogerF, Reference, Student
from jointlm.results.result import Result
from jointlm.results.robust.freedom import CoefficientDf, QuarticDf
from jointlm.results.robust.hidden import NoSigmaErrors, RobustCoefficients
from jointlm.storage.values import Document, Field, packed, sparse


def write_coefficients(result: Result) -> Document:
    coefficients = result.inference.coefficients
    adjustment, effects = coefficients.kenward_roger, coefficients.effects
    robust = coefficients if isinstance(coefficients, RobustCoefficients) else None
    return {
        "estimates": coefficients.beta,
        "aliased": np.flatnonzero(coefficients.aliased),
        "null_space": packed(coefficients.null),
        "lift": packed(coefficients.lift),
        "covariance": packed(coefficients.cov, symmetric=True),
        "kenward_roger": adjustment and {"Phi": packed(adjustment.Phi, symmetric=True)} | _write_slopes(result),
        "robust": robust and {"root": packed(robust.root), "blind": packed(robust.blind)},
        "absorbed": effects
        and {
            "weights": sparse(effects.weights),
            "plain": packed(effects.plain),
            "adjusted": packed(effects.adjusted),
            "slopes": packed(effects.slopes),
            "kappa": packed(effects.kappa),
            "lift": packed(effects.lift),
        },
    }


def read_coefficients(stored: Field, count: int, structure: Structure, errors: SigmaErrors) -> Coefficients:
    lift = stored["lift"].array(count, None)
    cov, adjustment = stored["covariance"].array(lift.shape[1], lift.shape[1], symmetric=True), None
    if part := stored["kenward_roger"]:
        part.require(isinstance(errors, Information) and not stored["robust"], "null in such a fit")
        assert isinstance(errors, Information)
        size = part["Phi"]["shape"].items(2)[0].whole(0, len(cov) + 1)
        part.require(stored["absorbed"] or size == len(cov), "as large as the covariance")
        Phi, w = part["Phi"].array(size, size, symmetric=True), errors.w_root @ errors.w_root.T
        values = np.linalg.eigvalsh(Phi)
        definite = values.min(initial=0) >= -1e-6 * values.max(initial=0) and Phi.any() == cov[:size, :size].any()
        part["Phi"].require(definite, "a covariance matrix")
        adjustment = KenwardRoger(Phi, w, _read_slopes(part, structure, Phi), structure, errors.L)
    effects = _read_effects(stored["absorbed"], lift.shape, adjustment) if stored["absorbed"] else None
    beta, aliased = stored["estimates"].numbers(count), stored["aliased"].mask(count)
    null = stored["null_space"].array(count, None)
    if not stored["robust"]:
        return Coefficients(beta, aliased, null, lift, cov, adjustment, effects)
    root = stored["robust"]["root"].array(len(cov), None)
    blind = stored["robust"]["blind"].array(None, root.shape[1])
    return RobustCoefficients(beta, aliased, null, lift, cov, None, effects, root=root, blind=blind)


def _write_slopes(result: Result) -> Document:
    """With incomplete rows the cross-products of a pattern can be one row's, so only their sums P_r are kept."""
    adjustment = result.inference.coefficients.kenward_roger
    assert adjustment
    slopes = adjustment.slopes
    if isinstance(slopes, Uncorrelated):
        slopes = Grams(np.eye(len(slopes.Phi))[None], slopes.bases.widths, slopes.structure, slopes.LW[None])
    elif result.solution and (patterns := result.solution.estimate.system.patterns).balanced:
        bases, W = result.solution.estimate.system.bases, patterns.precisions(result.solution.estimate.Sigma)[0]
        slopes = Grams(patterns.cross(bases.X, bases.X), bases.widths, adjustment.structure, adjustment.L.T @ W)
    if isinstance(slopes, Grams):
        return {"kind": "complete", "G": packed(slopes.grams, True), "widths": slopes.widths, "LW": packed(slopes.LW)}
    assert isinstance(slopes, Explicit)
    return {"kind": "incomplete", "P": packed(slopes.P, symmetric=True)}


def _read_slopes(stored: Field, structure: Structure, Phi: Array) -> Forms:
    size, q = len(Phi), len(structure.origin)
    if stored["kind"].text(("complete", "incomplete")) == "incomplete":
        return Explicit(stored["P"].array(structure.size, size, size, symmetric=True), Phi)
    widths, grams = stored["widths"].indices(size + 1, q), stored["G"].array(None, size, size, symmetric=True)
    stored["widths"].require(widths.sum() == size, f"numbers that add up to {size}")
    return Grams(grams, tuple(widths.tolist()), structure, stored["LW"].array(len(grams), q, q))


def _read_effects(stored: Field, shape: tuple[int, ...], adjustment: KenwardRoger | None) -> Effects:
    m, bases = (len(adjustment.w), len(adjustment.Phi)) if adjustment else (None, None)
    many = len(stored["plain"].array(None, None))
    weights, lift = stored["weights"].sparse(shape[0]), stored["lift"].array(None, bases)
    fits = many and weights.shape[1] and weights.shape[1] % many == 0 and lift.shape[1] + many * len(lift) == shape[1]
    stored.require(fits, "of the size of the coefficients")
    plain, adjusted = (stored[name].array(many, many) for name in ("plain", "adjusted"))
    slopes, kappa = stored["slopes"].array(m, many, many), stored["kappa"].array(m, many, len(lift))
    return Effects(weights, plain, adjusted, slopes, kappa, lift)


def write_sigma_errors(errors: SigmaErrors) -> Document:
    if isinstance(errors, Information):
        moves = None if errors.moves is None else packed(errors.moves)
        return {"kind": "information", "L": packed(errors.L), "root": packed(errors.w_root), "moves": moves}
    if isinstance(errors, NoSigmaErrors):
        return {"kind": "none"}
    if isinstance(errors, Structural):
        products = {"kind": "structural", "XE": packed(errors.XE), "owner": errors.owner}
        covariances = {"covariance": packed(errors.cov, True), "shared": packed(errors.shared, True)}
        return write_sigma_errors(errors.wishart) | products | covariances
    assert isinstance(errors, Wishart)
    return {
        "kind": "wishart",
        "observed": packed(errors.patterns.observed.astype(float)),
        "counts": packed(errors.patterns.counts),
        "Sigma": packed(errors.Sigma),
        "weights": packed(errors.weights),
    }


def read_sigma_errors(stored: Field, structure: Structure, bases: int) -> SigmaErrors:
    q, m = len(structure.origin), structure.size
    if (kind := stored["kind"].text(("information", "wishart", "structural", "none"))) == "none":
        return NoSigmaErrors(structure.live)
    if kind == "information":
        root = stored["root"].array(m, None)
        moves = stored["moves"].array(None, root.shape[1]) if stored["moves"] else None
        stored["moves"].require(moves is None or len(moves) <= bases, "no larger than the covariance")
        return Information(structure, stored["L"].array(q, q), root, moves)
    observed = stored["observed"].array(None, q) != 0
    patterns = Patterns(observed, stored["counts"].array(len(observed)), (0,) * len(observed))
    wishart = Wishart(patterns, stored["Sigma"].array(q, q), stored["weights"].array(q, q))
    if kind == "wishart":
        return wishart
    XE = stored["XE"].array(None, q)
    stored["XE"].require(len(XE) <= bases, "no larger than the covariance")
    cov, shared = (stored[name].array(len(XE), len(XE), symmetric=True) for name in ("covariance", "shared"))
    return Structural(wishart, XE, stored["owner"].indices(q, len(XE)), cov, shared)


def write_reference(reference: Reference) -> Document:
    if isinstance(reference, KenwardRogerF):
        return {"kind": "kenward_roger"}
    if isinstance(reference, QuarticDf):
        return {"kind": "cr2", "moments": packed(reference.T)}
    if isinstance(reference, CoefficientDf):
        return {"kind": "cr2_coefficients", "df": reference.values}
    assert isinstance(reference, Student)
    return {"kind": "student", "df": reference.fixed}


def read_reference(stored: Field, coefficients: Coefficients) -> Reference:
    if (kind := stored["kind"].text(("student", "kenward_roger", "cr2", "cr2_coefficients"))) == "student":
        stored["df"].require(not stored["df"] or stored["df"].number() > 0, "positive")
        return Student(stored["df"].number() if stored["df"] else None)
    if kind == "kenward_roger":
        stored.require(coefficients.kenward_roger, "of a kind that suits the coefficients")
        return KenwardRogerF(coefficients)
    stored.require(isinstance(coefficients, RobustCoefficients), "of a kind that suits the coefficients")
    assert isinstance(coefficients, RobustCoefficients)
    if kind == "cr2":
        return QuarticDf(coefficients, stored["moments"].array(*[coefficients.root.shape[1]] * 4))
    blank = CoefficientDf(coefficients, np.zeros(0))
    return CoefficientDf(coefficients, stored["df"].numbers(len(blank.directions), finite=False))
