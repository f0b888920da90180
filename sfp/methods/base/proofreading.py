"""Weigh each answer against what its image looks like, since people make mistakes.

A wrong answer about a usual image passes for the rare group. A few of those make that group
seem several times as common as it is, and blur what it looks like.
"""

import numpy as np

from sfp.methods.base.mixture import shares_of, softmax

USUAL_ERROR = 0.1  # the share of wrong answers that is expected before any is seen
PRIOR_SPREAD = 2.0  # of the weights and the biases


def proofread(
    clues: np.ndarray,
    labels: np.ndarray,
    values: np.ndarray,
    class_count: int,
) -> np.ndarray:
    """Return answers x values: how likely each value is to be the true one.

    The true value is a logistic regression on the clues and the class. An answer gives that
    value, or with some chance any other. The regression and that chance are fitted together.

    Args:
        clues: Answers x values x kinds of clue, none of which has seen its own answer. The
            first kind is a log-likelihood, so its weight is expected to be 1.
        labels: The class of each answer's image.
        values: The answers.
        class_count: How many classes there are.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    _, value_count, kinds = clues.shape
    is_answer = np.eye(value_count, dtype=bool)[values]
    classes = np.eye(class_count)[labels]

    # The parameters are the logit of twice the error rate, the clues' weights, and the biases.
    bias_count = class_count * value_count
    expected = np.zeros(1 + kinds + bias_count)
    expected[0] = logit(2 * USUAL_ERROR)
    expected[1] = 1  # the first clue's weight
    prior_variances = np.full(len(expected), PRIOR_SPREAD**2)
    prior_variances[0] = 1

    def model(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the error rate, p(value | clues), and p(value and the answer | clues)."""
        error = expit(parameters[0]) / 2
        weights, biases = np.split(parameters[1:], [kinds])
        biases = biases.reshape(class_count, -1)
        looks = softmax(clues @ weights + classes @ biases)
        chance_of_each_wrong = error / (value_count - 1)
        chance_of_answer = np.where(is_answer, 1 - error, chance_of_each_wrong)
        return error, looks, looks * chance_of_answer

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-posterior, and its gradient."""
        error, looks, joint = model(parameters)
        likelihoods = joint.sum(1)
        beliefs = joint / likelihoods[:, None]
        misfit = looks - beliefs
        wrong_answers = beliefs[~is_answer].sum()

        # The gradient of the negative log-likelihood, in the order of the parameters.
        expected_less_found = len(values) * error - wrong_answers
        by_error = expected_less_found * (1 - 2 * error) / (1 - error)
        by_weight = np.einsum("av,avk->k", misfit, clues)
        by_bias = classes.T @ misfit
        gradient = np.concatenate([[by_error], by_weight, by_bias.ravel()])

        deviation = parameters - expected
        pull = deviation / prior_variances
        log_likelihood = np.log(likelihoods).sum()
        loss = pull @ deviation / 2 - log_likelihood
        return loss, gradient + pull

    best = minimize(loss_and_gradient, expected, jac=True, method="L-BFGS-B").x
    _, _, joint = model(best)
    return shares_of(joint)
