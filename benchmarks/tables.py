"""`isoperim audit` on six public tables, with models fitted on them as pandas reads them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import xgboost
from common import parser_for, show, timed, yardstick
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import isoperim

# The file to fit on, the file to audit, and the label's name or, with no header, its position.
TABLES = {
    "Adult": ("adult-train", "adult-test", 14),
    "German credit": ("german", "german", 20),
    "Mammography": ("mammography", "mammography", 6),
    "White wine": ("winequality-white", "winequality-white", 11),
    "Penguins": ("penguins", "penguins", "species"),
    "Telco": ("telco", "telco", "Churn"),
}
THREAT = ["--metric", "linf", "--budget", "std", "--eps", "0.25"]


def table(folder, name, label):
    rows = pd.read_csv(
        folder / "tables" / f"{name}.csv", header=0 if isinstance(label, str) else None
    )
    labels = rows.pop(label)
    return rows, labels if labels.dtype.kind == "i" else labels.str.rstrip(".")


def one_hot(last, *steps):
    numbers = make_pipeline(*steps) if steps else "passthrough"
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, last)


def models(rows, labels, folder):
    """Each model's name, its file, and a function from a table to its labels."""
    classes, codes = np.unique(labels, return_inverse=True)
    logistic = one_hot(LogisticRegression(max_iter=2000), SimpleImputer(), StandardScaler())
    joblib.dump(logistic.fit(rows, labels), folder / "logistic.joblib")
    yield "one-hot, logistic", folder / "logistic.joblib", logistic.predict
    piped = one_hot(xgboost.XGBClassifier()).fit(rows, codes)
    joblib.dump(piped, folder / "piped.joblib")
    yield "one-hot, XGBoost", folder / "piped.joblib", lambda own: classes[piped.predict(own)]
    kinds = rows.select_dtypes(exclude="number").astype("category").dtypes.to_dict()
    native = xgboost.XGBClassifier(enable_categorical=True).fit(rows.astype(kinds), codes)
    native.save_model(folder / "native.json")
    yield "XGBoost", folder / "native.json", lambda own: classes[native.predict(own.astype(kinds))]


def checks(result, rows, labels, predict, folder):
    """Whether the risk is the model's own, and whether the examples survive a CSV file."""
    examples = pd.DataFrame(result.adversarial_examples)
    examples.to_csv(folder / "examples.csv", index=False)
    examples = pd.read_csv(folder / "examples.csv").set_axis(rows.columns, axis=1)
    numbers, found = rows.select_dtypes("number"), np.isfinite(result.distances)
    sizes = ((examples[numbers.columns] - numbers).abs() / numbers.std(ddof=0)).max(axis=1)
    whole = numbers.columns[(numbers.fillna(0) % 1 == 0).all()]
    allowed = (
        examples.select_dtypes(exclude="number").equals(rows.select_dtypes(exclude="number"))
        and examples.isna().equals(rows.isna())
        and (examples[whole].fillna(0) % 1 == 0).all(axis=None)
        and (sizes.fillna(0) <= result.distances + 1e-9).all()
    )
    fooled = (predict(examples) != labels)[found].all()
    return result.risk == np.mean(predict(rows) != labels), bool(allowed and fooled)


def main():
    options = parser_for(__doc__, TABLES).parse_args()
    unit, lines = yardstick(options.data), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title in options.only:
            fitted, audited, label = TABLES[title]
            named = [label] if isinstance(label, str) else [f"column{label + 1}", "--no-header"]
            command = [
                sys.executable,
                "-m",
                "isoperim",
                "audit",
                options.data / "tables" / f"{audited}.csv",
            ]
            command += [*THREAT, "--allow-pickle-to-run-code", "--save", folder / "result.npz"]
            for kind, path, predict in models(*table(options.data, fitted, label), folder):
                own = [*command, "--model", path, "--label", *named]
                seconds = timed(subprocess.run, own, check=True, stdout=subprocess.DEVNULL)
                result = isoperim.load(folder / "result.npz")[0]
                shares = 100 * np.array(
                    [result.risk, result.adversarial_risk, result.certified_risk], float
                )
                sound = checks(result, *table(options.data, audited, label), predict, folder)
                lines.append([title, kind, *shares, *sound, seconds, seconds / unit])
                print(*lines[-1], file=sys.stderr)
    headers = [
        "table",
        "model",
        "risk",
        "at least",
        "at most",
        "own error",
        "examples hold",
        "s",
        "G",
    ]
    show(f"From the shell, with the limits; G is {unit:.0f} s", headers, lines)


if __name__ == "__main__":
    main()
