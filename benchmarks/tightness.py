"""How small an excess `auto` proves, beside the best known and beside the published methods."""

import ast
import sys
from functools import partial
from itertools import batched
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
from common import BEST_KNOWN, NAMES, RISKS, curves_for, parser_for, points, pooled, show
from scipy.stats import gmean
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d
from speed import auto_speed

from isoperim.report.data import radius

PUBLISHED_METHODS = {"linf": ("halfspace", "boxes"), "l2": ("halfspace", "balls")}
LADDER = [size * 10.0**power for power in range(-3, 1) for size in (1, 2, 5)]


def cells(options):
    rows, groups = [], {}
    for (name, metric), known in BEST_KNOWN.items():
        curves = curves_for(pooled(options.data / name), metric, list(known), RISKS[name], 3)
        figures = (points(curves, figure) for figure in ("risk", "excess", "upper_bound"))
        for (eps, best), risk, excess, bound in zip(known.items(), *figures, strict=True):
            rows.append(
                [NAMES[name], metric, radius(eps), risk, bound, best, excess, excess / best]
            )
            group = (
                "l_inf" if metric == "linf" else "l2, CIFAR" if "cifar" in name else "l2, MNISTs"
            )
            for key in (group, "all"):
                groups.setdefault(key, []).append(excess / best)
    headers = ["data", "metric", "eps", "risk", "upper bound", "best known excess", "ours", "ratio"]
    show("Percent, on pooled data split in half, mean of three seeds", headers, rows)
    summary = [[key, len(ratios), gmean(ratios), max(ratios)] for key, ratios in groups.items()]
    show("Ratios to the best known", ["cells", "count", "geometric mean", "worst"], summary)


def sentences():
    """Embeddings of lines of the standard library's docstrings, and of the model's word pieces."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    name, lines = "sentence-transformers/all-MiniLM-L6-v2", set()
    for file in sorted(Path(ast.__file__).parent.glob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                lines |= {own.strip() for own in (ast.get_docstring(node) or "").splitlines()}
    texts = sorted((own for own in lines if len(own) > 40), key=lambda own: crc32(own.encode()))
    model, tokenizer, found = (
        AutoModel.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
        [],
    )
    for part in batched(texts[:4000], 64, strict=False):
        inputs = tokenizer(list(part), padding=True, return_tensors="pt")
        with torch.no_grad():
            found.append((model(**inputs)[0] * inputs.attention_mask[..., None]).sum(1))
    pieces = model.embeddings.word_embeddings.weight.detach()[2000:18_000]
    return torch.nn.functional.normalize(torch.cat(found)).numpy(), pieces.numpy()


def new_data(folder):
    """Name, rows and risk. No search or rule of selection was tuned on any of them."""

    def table(name):
        frame = pd.read_csv(folder / "tables" / name, header=None).drop_duplicates()
        numbers = frame.iloc[:, :-1].select_dtypes("number")
        return (numbers / numbers.std()).to_numpy()

    def patches(photograph, side, count):
        return extract_patches_2d(photograph, (side, side), max_patches=count, random_state=0)

    (temple, flower), (lines, pieces) = datasets.load_sample_images().images, sentences()
    return [
        ("German credit", table("german.csv"), 0.1),
        ("white wine", table("winequality-white.csv"), 0.05),
        ("mammography", table("mammography.csv"), 0.1),
        ("Adult", table("adult-train.csv"), 0.05),
        ("digits", datasets.load_digits().images / 16, 0.05),
        ("temple, 16 by 16", patches(temple, 16, 5000), 0.05),
        ("flower, 8 by 8", patches(flower, 8, 100_000), 0.02),
        ("sentences", lines, 0.1),
        ("word pieces", pieces, 0.05),
        (
            "Gaussian",
            np.random.default_rng(0).normal(size=(20_000, 50)) * np.linspace(0.5, 1.5, 50),
            0.05,
        ),
    ]


def other_work(options):
    """eps is the least, of a ladder, at which a half-space adds half as much again to the risk."""
    rows = []
    for name, data, risk in new_data(options.data):
        seeds = int(np.clip(1.5e6 / data.size, 3, 20))
        for metric, methods in PUBLISHED_METHODS.items():
            run = partial(curves_for, data, metric, risk=risk)
            [ladder] = run(LADDER, seeds=1, method="halfspace")
            eps = next(own.eps for own in ladder if own.adversarial_risk > 1.5 * risk)
            ours, *published = (
                100
                * np.array(
                    [own[0].adversarial_risk - risk for own in run(eps, seeds=seeds, method=m)]
                )
                for m in ("auto", *methods)
            )
            best = min(published, key=np.mean)
            error = np.std(ours - best, ddof=1) / seeds**0.5 / best.mean()
            figures = best.mean(), ours.mean(), ours.mean() / best.mean(), error
            print(name, metric, eps, np.round(figures, 2), file=sys.stderr, flush=True)
            rows.append([name, f"{len(data):,}", metric, f"{eps:g}", seeds, *figures])
    headers = ["data", "rows", "metric", "eps", "seeds", "published", "auto", "ratio", "its error"]
    show("Adversarial risk less the risk asked for, in points", headers, rows)
    ratios = [row[-2] for row in rows]
    print(f"\nGeometric mean {gmean(ratios):.2f}; worst {max(ratios):.2f}")


if __name__ == "__main__":
    parts = {"cells": cells, "other": other_work, "speed": lambda options: auto_speed(options.data)}
    parser = parser_for(__doc__, parts)
    options = parser.parse_args()
    for part in options.only:
        parts[part](options)
