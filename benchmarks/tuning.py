"""Compare the self-tuning estimator with ridge baselines, cross-validation and an oracle.

    MTLSIM_DATA=... python benchmarks/tuning.py [PROBLEM_SET | classes | speed]

Errors are balanced errors, averaged over the scored tasks. Regret is the error minus that of the
oracle: the draw's best (lambda, gamma) on the test set, with plain labels. Times are CPU times on
one thread. --timed also runs and times GridSearchCV on each problem's first draw, which is slow.
--errors and --probabilities measure only those quantities, which is faster.
"""

import argparse
from time import process_time

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from threadpoolctl import threadpool_limits
from tuning_baselines import BASELINES, fit_pooled_ridge
from tuning_classes import MULTICLASS_PROBLEMS
from tuning_problems import compute_balanced_error
from tuning_sets import PROBLEM_SETS

from mtlsim import lssvm
from mtlsim.problem import Hyperparameters, Sample
from mtlsim.tuning.estimator import MultiTaskLSSVM

FALSE_ALARM_RATE = 0.1
SHAPES = [(139, 110, 27), (556, 110, 27), (4, 925, 2000)]  # tasks, rows per task, features


def train_target(X, y, task, pairs):
    """Return task 0's weights and intercepts for `pairs`, with the threshold at the midpoint."""
    weights = lssvm.fit(Sample.from_arrays(X, y, task), pairs).weights[:, 0, 0]
    means = [X[(task == 0) & (y == label)].mean(axis=0) for label in (1, -1)]
    return weights, -weights @ np.mean(means, axis=0)


def compute_balanced_accuracy(weights, intercepts, X, y):
    return 1 - compute_balanced_error(weights, intercepts, X[y > 0], X[y < 0])


class FixedLearner(BaseEstimator):
    """The plain solver, so that the search's time excludes the estimator's error estimates.

    The first column of X is the task.
    """

    def __init__(self, lam=1.0, gamma=1.0):
        self.lam = lam
        self.gamma = gamma

    def fit(self, X, y):
        pair = Hyperparameters.grid(self.lam, self.gamma)
        (self.coef_,), (self.intercept_,) = train_target(X[:, 1:], y, X[:, 0], pair)
        return self

    def score(self, X, y):
        return compute_balanced_accuracy(self.coef_, self.intercept_, X[:, 1:], y)


def build_folds(dataset):
    """Return five (train, test) splits of the target's rows. Source rows are always in train."""
    target, rows = np.flatnonzero(dataset.task == 0), np.arange(len(dataset.y))
    tests = [target[test] for _, test in StratifiedKFold(5).split(target, dataset.y[target])]
    return [(np.setdiff1d(rows, test), test) for test in tests]


def run_grid_search(dataset, pairs):
    """Return the index in `pairs` that GridSearchCV selects."""
    grid = [{"lam": [a], "gamma": [b]} for a, b in zip(pairs.lam, pairs.gamma, strict=True)]
    search = GridSearchCV(FixedLearner(), grid, cv=build_folds(dataset), error_score="raise")
    return search.fit(np.column_stack([dataset.task, dataset.X]), dataset.y).best_index_


def run_batched_search(dataset, pairs):
    """Return the result of `run_grid_search` faster, by training all `pairs` in one call."""
    scores = []
    for train, test in build_folds(dataset):
        fits = train_target(dataset.X[train], dataset.y[train], dataset.task[train], pairs)
        scores.append(compute_balanced_accuracy(*fits, dataset.X[test], dataset.y[test]))
    return np.argmax(np.mean(scores, axis=0))


def compare_with_search(dataset, model, is_timed):
    """Return the errors of cross-validation and of the oracle, on the candidates of `model`."""
    path, results = model.tuning_path_.query("task == 0"), {}
    pairs = Hyperparameters(path["lam"].to_numpy(), path["gamma"].to_numpy())
    selected_index = run_batched_search(dataset, pairs)
    if is_timed:
        start = process_time()
        if run_grid_search(dataset, pairs) != selected_index:
            raise RuntimeError(f"GridSearchCV did not select the expected pair {selected_index}.")
        results["search_time"] = process_time() - start
    errors = compute_balanced_error(
        *train_target(dataset.X, dataset.y, dataset.task, pairs), *dataset.test_sets[0]
    )
    return results | {"oracle": errors.min(), "search": errors[selected_index]}


def compute_reversed_fraction(dataset, weights):
    """Return the fraction of the scored tasks for which `weights` have an AUC below 0.5."""
    areas = [
        roc_auc_score(np.repeat([1, 0], [len(rows) for rows in test]), np.vstack(test) @ w)
        for test, w in zip(dataset.test_sets, weights, strict=False)
    ]
    return np.mean(np.array(areas) < 0.5)


def predict_test_probabilities(problem, seed):
    """Return each test row's probability and outcome, with the training class proportions."""
    dataset = problem.draw(seed)
    model, tests = MultiTaskLSSVM().fit(dataset.X, dataset.y, task=dataset.task), []
    for task, test in enumerate(dataset.test_sets):
        counts = np.array([np.sum(dataset.y[dataset.task == task] == label) for label in (1, -1)])
        test_counts = np.rint(counts * min([*map(len, test)] / counts)).astype(int)
        tests.append([rows[:count] for rows, count in zip(test, test_counts, strict=True)])
    return pd.concat(
        pd.DataFrame({"probability": model.predict_proba(rows, task)[:, 1], "outcome": outcome})
        for task, test in enumerate(tests)
        for rows, outcome in zip(test, (1, 0), strict=True)
    ).assign(seed=seed)


def compute_calibration_error(rows):
    """Return the largest bias of a quintile of predicted probability, and its standard error."""
    rows = rows.reset_index(drop=True).assign(bias=(rows.probability - rows.outcome).to_numpy())
    quintiles = rows.groupby(pd.qcut(rows.probability.rank(method="first"), 5, labels=False))
    worst = quintiles.get_group(quintiles.bias.mean().abs().idxmax())
    by_draw = (worst.bias - worst.bias.mean()).groupby(worst.seed).sum()
    return abs(worst.bias.mean()), np.linalg.norm(by_draw) / len(worst)


def compute_baseline_errors(problem, seed):
    dataset = problem.draw(seed)
    return {name: dataset.compute_error(*fit(dataset)) for name, fit in BASELINES.items()}


def measure_error(problem, seed):
    dataset = problem.draw(seed)
    model = MultiTaskLSSVM().fit(dataset.X, dataset.y, task=dataset.task)
    return {"error": dataset.compute_error(model.coef_, model.intercept_)}


def measure_all(problem, seed, is_timed):
    dataset = problem.draw(seed)
    start = process_time()
    model = MultiTaskLSSVM().fit(dataset.X, dataset.y, task=dataset.task)
    results = {"time": process_time() - start}
    error = dataset.compute_error(model.coef_, model.intercept_)
    tasks = range(len(dataset.test_sets))
    single_task_models = [
        MultiTaskLSSVM().fit(dataset.X[dataset.task == i], dataset.y[dataset.task == i])
        for i in tasks
    ]
    weights = np.vstack([baseline.coef_ for baseline in single_task_models])
    intercepts = np.hstack([baseline.intercept_ for baseline in single_task_models])
    gain = dataset.compute_error(weights, intercepts) - error
    results |= {"error": error, "predicted": model.predicted_error_[tasks].mean(), "gain": gain}
    if len(tasks) > 1:
        return results | {
            "reversed": compute_reversed_fraction(dataset, model.coef_),
            "pooled_reversed": compute_reversed_fraction(dataset, fit_pooled_ridge(dataset)[0]),
            "significant_gain": 1.0 * (model.overall_gain_ > 2 * model.overall_gain_std_),
        }
    negative_scores = model.decision_function(dataset.test_sets[0][1], task=0)
    results |= {
        "error_covered": abs(model.predicted_error_[0] - error) < 2 * model.predicted_error_std_[0],
        "gain_covered": abs(model.predicted_gain_[0] - gain) < 2 * model.predicted_gain_std_[0],
        "false_alarms": np.mean(negative_scores > model.false_alarm_threshold(FALSE_ALARM_RATE)[0]),
    }
    return results | compare_with_search(dataset, model, is_timed)


def summarise(problem, seeds, measure_draw):
    """Return the means of `measure_draw` and of the baselines' errors over `seeds`."""
    table = pd.DataFrame(
        measure_draw(problem, seed) | compute_baseline_errors(problem, seed) for seed in seeds
    )
    excess = table["error"] - table[table[list(BASELINES)].mean().idxmin()]
    return table.astype(float).mean().to_dict() | {
        "excess": excess.mean(),
        "excess_se": excess.sem(),
    }


def report_calibration(problems, seeds):
    """Print the calibration error for each of `problems`, for each data set, and overall."""
    # Two problems have the same name, and differ in their relation.
    predictions = {
        f"{problem.name} ({problem.relation})": pd.concat(
            predict_test_probabilities(problem, seed) for seed in seeds
        )
        for problem in problems
    }
    table = pd.DataFrame(
        map(compute_calibration_error, predictions.values()), list(predictions), ["bias", "se"]
    )
    table["log_loss"] = [log_loss(rows.outcome, rows.probability) for rows in predictions.values()]
    print(table.sort_values("bias").to_string(float_format="{:.3f}".format), end="\n\n")
    print(f"Median calibration error: {table.bias.median():.3f}")
    print(f"Problems with a calibration error over 0.05: {(table.bias > 0.05).sum()}")
    data_sets = [name.split()[0].replace("peers", "gauss") for name in predictions]
    for data_set, rows in pd.concat(predictions.values(), keys=data_sets).groupby(level=0):
        bias, se = compute_calibration_error(rows)
        print(f"Calibration error on {data_set}: {bias:.3f} +- {se:.3f}")
    bias, se = compute_calibration_error(pd.concat(predictions.values()))
    print(f"Calibration error over all problems: {bias:.3f} +- {se:.3f}")


def report_errors(table, problems):
    print(table.to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n")
    relation = pd.Series([problem.relation for problem in problems], table.index)
    excess = table["excess"]
    print(f"Excess over each problem's best baseline: {excess.mean():+.4f} on average")
    print(f"The same, without opposed sources: {excess[relation != 'opposed'].mean():+.4f}")
    print(f"The largest: {excess.nlargest(4).round(4).to_dict()}")
    if "predicted" in table:
        bias = (table["predicted"] - table["error"]).abs()
        print(f"Largest biases of predicted_error_: {bias.nlargest(4).round(3).to_dict()}")
    if "oracle" in table:
        report_targets(table, relation)


def report_targets(table, relation):
    """Print the results in `table` that exist only for problems with one target."""
    unopposed = table[relation.isin(["related", "unrelated"])]
    for name, subset in (("all targets", table), ("no opposed source", unopposed)):
        regret, search_regret = (
            (subset[column] - subset["oracle"]).mean() for column in ("error", "search")
        )
        print(f"Regret, {name}: {regret:.4f} against {search_regret:.4f}")
    if "search_time" in table:
        timed = table.dropna(subset="search_time")
        print(
            f"Time relative to GridSearchCV: {timed['time'].sum() / timed['search_time'].sum():.3f}"
        )
    gains = (table["single_task"] - table["error"])[relation == "opposed"]
    print(
        f"Gain over single-task ridge from opposed sources: {gains.min():.4f} to {gains.max():.4f}"
    )
    for name in ("error", "gain"):
        covered = table[f"{name}_covered"].mean()
        print(f"Draws whose true {name} is within two standard errors: {covered:.3f}")
    print(f"False alarms at a chosen rate of {FALSE_ALARM_RATE}: {table.false_alarms.mean():.3f}")


def report_multiclass(seeds):
    for name, draw in MULTICLASS_PROBLEMS.items():
        rows, errors = [], []
        for seed in seeds:
            train, (X, y, task) = draw(np.random.default_rng(seed))
            model = MultiTaskLSSVM().fit(*train)
            errors.append(1 - balanced_accuracy_score(y, model.predict(X, task)))
            rows += [
                pd.DataFrame(
                    {"probability": probability, "outcome": 1 * (y == c), "label": c, "seed": seed}
                )
                for c, probability in enumerate(model.predict_proba(X, task).T)
            ]
        bias, se = max(
            compute_calibration_error(group) for _, group in pd.concat(rows).groupby("label")
        )
        print(f"{name}: error {np.mean(errors):.3f}, calibration error {bias:.3f} +- {se:.3f}")


def report_speed():
    rng = np.random.default_rng(0)
    for task_count, row_count, p in SHAPES:
        y = rng.choice([1, -1], task_count * row_count)
        X = rng.normal(size=(len(y), p)) + y[:, None] / np.sqrt(p)
        start = process_time()
        MultiTaskLSSVM().fit(X, y, task=np.arange(len(y)) // row_count)
        seconds = process_time() - start
        print(f"{task_count} tasks of {row_count} rows and {p} features: {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choices = [*PROBLEM_SETS, "classes", "speed"]
    parser.add_argument("problems", choices=choices, nargs="?", default="unseen")
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 130], metavar=("FIRST", "STOP"))
    parser.add_argument("--only", default="", help="select problems whose name contains this text")
    parser.add_argument("--timed", action="store_true", help="also time GridSearchCV")
    parser.add_argument("--errors", action="store_true")
    parser.add_argument("--probabilities", action="store_true")
    arguments = parser.parse_args()
    seeds = range(*arguments.seeds)

    def measure_draw(problem, seed):
        if arguments.errors:
            return measure_error(problem, seed)
        return measure_all(problem, seed, arguments.timed and seed == seeds[0])

    with threadpool_limits(1):
        if arguments.problems == "speed":
            report_speed()
        elif arguments.problems == "classes":
            report_multiclass(seeds)
        else:
            problems = [
                problem
                for problem in PROBLEM_SETS[arguments.problems]
                if arguments.only in problem.name
            ]
            if arguments.probabilities:
                report_calibration(problems, seeds)
            else:
                rows = [summarise(problem, seeds, measure_draw) for problem in problems]
                report_errors(
                    pd.DataFrame(rows, index=[problem.name for problem in problems]), problems
                )


if __name__ == "__main__":
    main()
