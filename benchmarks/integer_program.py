"""The nearest example for a two-class XGBoost model, by the integer program of Kantchelian, Tygar
and Joseph (2016), on SciPy's HiGHS. It shares no code with isoperim."""

import json

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.special import logit


class IntegerProgram:
    """A whole variable for each test "x < cut", and a continuous one for each leaf."""

    def __init__(self, model):
        learner = json.loads(model.get_booster().save_raw("json"))["learner"]
        self.start = logit(np.ravel(json.loads(learner["learner_model_param"]["base_score"]))[0])
        trees = learner["gradient_booster"]["model"]["trees"]
        names = "split_indices", "split_conditions", "left_children", "right_children"
        trees = [list(zip(*(tree[name] for name in names), strict=True)) for tree in trees]
        tests = sorted({node[:2] for tree in trees for node in tree if node[2] >= 0})
        places, values, rules = {test: n for n, test in enumerate(tests)}, [0.0] * len(tests), []

        def leaves_below(tree, node):
            feature, number, left, right = tree[node]
            if left < 0:
                values.append(number)
                return {len(values) - 1: 1}
            test, left, right = (
                places[feature, number],
                leaves_below(tree, left),
                leaves_below(tree, right),
            )
            rules.extend([(left | {test: -1}, -np.inf, 0), (right | {test: 1}, -np.inf, 1)])
            return left | right

        for tree in trees:
            rules.append((leaves_below(tree, 0), 1, 1))
        self.features = np.array([feature for feature, _ in tests])
        self.cuts = np.array([cut for _, cut in tests], np.float32)
        rules += [
            ({n: 1, n + 1: -1}, -np.inf, 0) for n in np.flatnonzero(np.diff(self.features) == 0)
        ]
        entries = [(n, *pair) for n, (terms, _, _) in enumerate(rules) for pair in terms.items()]
        rows, columns, weights = np.transpose(entries)
        matrix = sparse.csr_array((weights.astype(float), (rows, columns)))
        self.rules = LinearConstraint(matrix, *np.transpose([rule[1:] for rule in rules]))
        self.values = np.array(values)

    def distance(self, row, answer, order, seconds):
        """NaN if time runs out."""
        costs, constant = np.zeros(len(self.values)), 0.0
        for feature in np.unique(self.features):
            own = np.flatnonzero(self.features == feature)
            cuts, home = (
                self.cuts[own],
                np.searchsorted(self.cuts[own], np.float32(row[feature]), "right"),
            )
            sizes = np.abs(np.insert(cuts.astype(float), home, row[feature]) - row[feature])
            prices = (np.arange(len(sizes)) != home) * sizes**order
            costs[own], constant = -np.diff(prices), constant + prices[-1]
        flip = LinearConstraint(self.values, **{"ub" if answer else "lb": -self.start})
        whole, settings = (
            np.arange(len(costs)) < len(self.cuts),
            {"time_limit": seconds, "mip_rel_gap": 1e-6},
        )
        found = milp(
            costs,
            constraints=[self.rules, flip],
            integrality=whole,
            bounds=(0, 1),
            options=settings,
        )
        return max(found.fun + constant, 0) ** (1 / max(order, 1)) if found.success else np.nan
