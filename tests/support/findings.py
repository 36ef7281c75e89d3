"""Small studies for the tests of findings, and the text of a finding."""

import json
from functools import cache

import numpy as np
import pandas as pd

from mtlsim import summarise
from mtlsim.report.findings import INTRODUCTION_SPECS, list_finding_specs, list_learner_specs
from tests.support.studies import compute_study_results

FIG2_DATA = {"model": "gaussian", "shares": [[8, 8], [1, 1]]}
LAMBDA_CURVE = {"p": 64, "n": 288, "lambda": {"logspace": [-3, 3, 13]}}
NO_SYNTHETIC_AXES = {"p": None, "beta": None}


def build_sections(specs, dataset):
    """Return those of the findings `specs` that apply to `dataset`, by name."""
    return {spec.name: finding for spec in specs if (finding := spec.build_finding(dataset))}


def build_introduction(summary):
    return build_sections(INTRODUCTION_SPECS, summary)


def build_findings(summary):
    return build_sections(list_finding_specs(None), summary)


def build_learner_findings(comparison):
    return build_sections(list_learner_specs(comparison), comparison)


def join_text(finding):
    """Return the conclusion, caveats, definitions and key figures of `finding` as one string."""
    rows = [": ".join(filter(None, row)) for row in (*finding.definitions, *finding.key_figures)]
    return " ".join([finding.conclusion, *finding.caveats, *rows])


def join_all_text(finding):
    """Return `join_text` of `finding`, with its question, notes and table."""
    table = finding.table
    cells = [] if table is None else [table.attrs["caption"], *table, *table.values.ravel()]
    return " ".join([finding.question, join_text(finding), *finding.notes, *cells])


def render_sections(summary):
    """Return `join_text` of each section of the report on `summary`, by name."""
    sections = build_introduction(summary) | build_findings(summary)
    return {name: join_text(section) for name, section in sections.items()}


def replace_study_keys(dataset, **keys):
    """Return `dataset` as if its study file had had `keys`."""
    study = json.loads(dataset.attrs["study"]) | keys
    return dataset.assign_attrs(study=json.dumps(study))


def simulate_table(table_seed, class_size, p, mean_norm, **grid):
    """Return the results of a study on a random table of two unrelated tasks."""
    task, label = np.repeat([0, 1], 2 * class_size), np.tile([1, -1], 2 * class_size)
    X = np.random.default_rng(table_seed).standard_normal((4 * class_size, p))
    X[np.arange(4 * class_size), task] += mean_norm * label
    frame = pd.DataFrame(X).add_prefix("x").assign(task=task, label=label)
    frame.to_csv(f"pool{table_seed}.csv", index=False)
    data = {"model": "file", "path": f"pool{table_seed}.csv"}
    grid = NO_SYNTHETIC_AXES | grid
    return compute_study_results(f"pool{table_seed}", data=data, grid=grid, bounds=False)


@cache
def simulate_identical_tasks():
    grid = LAMBDA_CURVE | {"beta": 1, "gamma": 1, "seed": 20}
    return compute_study_results("identical", data=FIG2_DATA, grid=grid)


@cache
def summarise_identical_tasks():
    return summarise(simulate_identical_tasks())
