"""Members' logits to calibrated probabilities, a set of plausible classes and a decision."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field
from scipy.optimize import minimize, minimize_scalar
from scipy.special import chdtri, log_softmax, softmax

from ad_ray.data.folds import assign_folds
from ad_ray.data.visit_rows import class_counts, strata
from ad_ray.recipes.schema import Strict

COVERAGE = 0.9
_INNER_FOLDS = 5
# A member that never met a class rules it out, and one such subject would decide the whole fit.
_LEAST_LOG_PROBABILITY = -12
# Standard deviations of the priors. A few hundred subjects tell similar members apart poorly, so
# weights are drawn towards each other; the other two only keep a perfect fit finite.
_WEIGHT_SPREAD, _TOTAL_WEIGHT, _BIAS = 0.25, 5.0, 3.0
_SIGNIFICANCE = 0.01
_MOST_SHARPENING = 5


class Pooling(Strict):
    """Combines members as softmax(Σ weight × log probabilities + bias).

    The sum of the weights acts as an inverse temperature.
    """

    weights: list[float]
    bias: list[float]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Turn logits of (members, rows, classes) into probabilities of (rows, classes)."""
        return softmax(np.tensordot(self.weights, _evidence(logits), 1) + self.bias, axis=1)

    @property
    def shares(self) -> list[float]:
        """The weights, scaled to add up to 1."""
        return [weight / (sum(self.weights) or 1) for weight in self.weights]


class Calibration(Pooling):
    """A pooling with its prediction sets and threshold, for slices or for whole subjects.

    `control` is the number of the class of healthy controls, or None if there is no such class.
    """

    voters: list[int] = Field(min_length=1)  # The members that take part, each with a weight.
    plausible_from: list[float]  # For each class, the least probability that makes it plausible.
    prevalence: list[float]

    @property
    def carrying_weight(self) -> dict[int, float]:
        """The weight of each member that has any, by the member's number."""
        return {m: weight for m, weight in zip(self.voters, self.weights, strict=True) if weight}

    def verdict(self, probabilities: np.ndarray, control: int | None) -> np.ndarray:
        """Return each row's class: the control below the threshold, or the likeliest other one."""
        if control is None:
            return probabilities.argmax(axis=1)
        others = np.where(np.arange(probabilities.shape[1]) == control, -1, probabilities)
        return np.where(self.positive(probabilities, control), others.argmax(axis=1), control)

    def plausible(self, probabilities: np.ndarray, control: int | None) -> np.ndarray:
        """Return each row's conformal prediction set, as a mask of (rows, classes)."""
        inside = probabilities >= self.plausible_from
        for always in (probabilities.argmax(axis=1), self.verdict(probabilities, control)):
            inside[np.arange(len(inside)), always] = True
        return inside

    def threshold(self, control: int) -> float:
        """Return the probability of "not a control" above which balanced accuracy is best."""
        return 1 - self.prevalence[control]

    def positive(self, probabilities: np.ndarray, control: int) -> np.ndarray:
        """Return whether each row's probability of "not a control" is over the threshold."""
        return 1 - probabilities[:, control] > self.threshold(control)


def fit_calibration(
    logits: np.ndarray,
    label: np.ndarray,
    subject: np.ndarray,
    members: list[int],
    defaults: Sequence[int] = (),
) -> Calibration:
    """Fit a calibration in which each subject counts once, however many rows they have.

    Args:
        logits: Out-of-fold logits, as (members, rows, classes).
        label: Each row's class.
        subject: Each row's subject.
        members: The numbers of the members that take part.
        defaults: Members whose plain mean is kept, unless a fit beats it beyond noise.
    """
    logits, is_default = logits[members], np.isin(members, defaults)
    _, subject, rows = np.unique(subject, return_inverse=True, return_counts=True)
    counts = class_counts(label, subject, logits.shape[2])
    share, share_of_class = 1 / rows[subject], 1 / counts[subject, label]
    # The sets' limits need probabilities from a pooling that was not fitted to the same subject.
    group = assign_folds(strata(label, subject), _INNER_FOLDS, seed=0)[subject]
    unseen = np.empty(logits.shape[1:])
    for held in (group == number for number in np.unique(group)):
        pooling = _choose_pooling(logits[:, ~held], label[~held], share[~held], is_default)
        unseen[held] = pooling.probabilities(logits[:, held])
    classes = range(logits.shape[2])
    return Calibration(
        **_choose_pooling(logits, label, share, is_default).model_dump(),
        voters=members,
        plausible_from=[
            _lower_limit(unseen[label == c, c], share_of_class[label == c]) for c in classes
        ],
        prevalence=(counts / rows[:, None]).mean(axis=0).tolist(),
    )


def _evidence(logits: np.ndarray) -> np.ndarray:
    return np.maximum(log_softmax(logits.astype(np.float64), axis=2), _LEAST_LOG_PROBABILITY)


def _choose_pooling(
    logits: np.ndarray, label: np.ndarray, share: np.ndarray, is_default: np.ndarray
) -> Pooling:
    """Choose by likelihood ratio: the defaults' mean, that at a temperature, or the full fit."""
    fitted, (members, rows, classes) = _fit_pooling(logits, label, share), logits.shape
    if not is_default.any():
        return fitted

    def tempered(total: float) -> Pooling:
        return Pooling(weights=(total * is_default / is_default.sum()).tolist(), bias=[0] * classes)

    def deviance(pooling: Pooling) -> float:
        return -2 * share @ np.log(pooling.probabilities(logits)[np.arange(rows), label])

    total = minimize_scalar(lambda one: deviance(tempered(one)), bounds=(0, _MOST_SHARPENING)).x
    hurdles = 0, *chdtri([1, members + classes - 1], _SIGNIFICANCE)
    choices = tempered(1), tempered(total), fitted
    return choices[np.argmin([deviance(one) for one in choices] + np.array(hurdles))]


def _fit_pooling(logits: np.ndarray, label: np.ndarray, share: np.ndarray) -> Pooling:
    members, _, classes = logits.shape
    evidence = _evidence(logits)
    evidence -= evidence.mean(axis=2, keepdims=True)
    centre = evidence.mean(axis=1)
    evidence -= centre[:, None]
    # On one scale, an overconfident member gets no more say from the prior than a modest one.
    scale = np.maximum(evidence.std(axis=(1, 2)), 1e-3)
    evidence /= scale[:, None, None]
    truth = np.eye(classes)[label] * share[:, None]
    prior = np.eye(members + classes) / _BIAS**2
    prior[:members, :members] = (np.eye(members) - 1 / members) / _WEIGHT_SPREAD**2
    prior[:members, :members] += 1 / _TOTAL_WEIGHT**2

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(values[:members], evidence, 1) + values[members:], axis=1)
        excess = np.exp(log_p) * share[:, None] - truth
        gradient = np.concatenate([np.tensordot(evidence, excess, 2), excess.sum(axis=0)])
        return values @ prior @ values / 2 - (truth * log_p).sum(), gradient + prior @ values

    bounds = [(0, None)] * members + [(None, None)] * classes
    values = minimize(loss_and_gradient, np.zeros(len(prior)), jac=True, bounds=bounds).x
    weights = values[:members] / scale
    return Pooling(weights=weights.tolist(), bias=(values[members:] - weights @ centre).tolist())


def _lower_limit(own_probability: np.ndarray, share: np.ndarray) -> float:
    """The conformal quantile of one class's subjects. Too few of them give 0: always plausible."""
    order = np.argsort(-own_probability)
    covered = np.cumsum(share[order]) >= COVERAGE * (share.sum() + 1) - 1e-9
    return float(own_probability[order][covered.argmax()]) if covered.any() else 0.0
