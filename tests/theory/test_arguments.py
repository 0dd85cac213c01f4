"""Errors name the broken condition, and answers behave as numbers."""

import numpy as np
import pytest

from isoperim import InputError, theory

SPHERE = theory.Sphere(10)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: theory.adversarial_risk(SPHERE, risk=5, eps=1), "risk is 5.*from 0 to 1"),
        (lambda: theory.adversarial_risk(SPHERE, risk=[0.1, np.nan], eps=1), "risk is nan"),
        (lambda: theory.adversarial_risk(SPHERE, risk="few", eps=1), "risk is 'few'"),
        (lambda: theory.adversarial_risk(SPHERE, risk=0.1, eps=-1), "eps is -1.*0 or more"),
        (lambda: theory.adversarial_risk(SPHERE, risk=[0, 1], eps=[1, 2, 3]), "broadcast"),
        (lambda: theory.adversarial_risk("sphere", risk=0.1, eps=1), "such as theory.Gaussian"),
        (lambda: theory.concentration(SPHERE, eps=1, form="printed"), "sharp or paper"),
        (lambda: theory.concentration(theory.Cube(3, metric="linf"), eps=1, form="paper"), "Levy"),
        (lambda: theory.budget(SPHERE, risk=0.1), "exactly one of target_risk and miss"),
        (lambda: theory.robustness(SPHERE, risk=0.1, target_error=0.4, form="paper"), "least 1/2"),
        (lambda: theory.prediction_change_risk(SPHERE, label_masses=[0.5], eps=1), "add up to 1"),
        (lambda: theory.poisoning_mean_budget(2.5, probability=0.1), "train_size.*whole"),
        (lambda: theory.poisoning_mean_budget(9, probability=0.1, goal="x"), "goal is 'x'"),
        (lambda: theory.sample_robustness([]), "one or more"),
        (lambda: theory.sample_robustness([-1]), "0 or more"),
        (lambda: theory.growth(theory.concentration, theory.Ball, [], eps=1), "dims is empty"),
        (lambda: theory.Sphere(1), "dim is 1.*from 2"),
        (lambda: theory.Rotations(1), "dim is 1.*from 2"),
        (lambda: theory.Ball([2, 3]), "single number"),
        (lambda: theory.Cube(3, metric="l1"), "l2 or linf"),
        (lambda: theory.Gaussian(), "Give dim"),
        (lambda: theory.Gaussian(3, sigma=[1, 2]), "dim 3 needs"),
        (lambda: theory.Gaussian(3, sigma=0), "variance above 0"),
        (lambda: theory.Gaussian(sigma=1, covariance=[[1]]), "not both"),
        (lambda: theory.Gaussian(covariance=[[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: theory.Gaussian(covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: theory.Gaussian(covariance=[1, 2]), "square"),
        (lambda: theory.Levy(3, k1=0, k2=1), "k1 is 0.*above 0"),
        (lambda: theory.Custom(np.tanh), "rises"),
        (lambda: theory.Custom(np.negative), "0 or more"),
        (lambda: theory.Hypercube(3).smallest_expansion(9, 1), r"0 to 2\*\*3"),
    ],
)
def test_bad_input_names_the_condition(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_answers_work_as_numbers():
    answer = theory.budget(theory.Product(100), risk=0.01, target_risk=0.9)
    total = answer
    total += answer
    assert (total, answer.value, int(answer), round(answer)) == (50, 25, 25, 25)
    assert type(answer.value) is float
    curve = theory.concentration(SPHERE, eps=[0, 2])
    assert np.asarray(curve) == pytest.approx([0.5, 0])
