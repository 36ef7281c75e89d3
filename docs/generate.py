"""Rewrites the generated parts of these pages from the package's declarations and docstrings."""

import importlib
import inspect
import json
import re
import textwrap
from functools import partial
from pathlib import Path

from mtlsim.data import MODELS, CustomModel, DataModel
from mtlsim.data.file import RegressionFile
from mtlsim.data.generator import Generator
from mtlsim.data.user_coefficients import UserCoefficientsModel
from mtlsim.data.user_moments import UserMomentsModel
from mtlsim.measures import MEASURES, Scope
from mtlsim.measures.bounds import BoundsOptions
from mtlsim.study import axes, learner_entry, limits
from mtlsim.study.metadata import SIZE_VARIABLES
from mtlsim.study.spec import Grid, Precision, StudyFile

GENERATED_SECTION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)
RELATIONS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
RELATIONS |= {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def format_table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def format_range(schema):
    if inner_schema := schema.get("anyOf", [None])[0] or schema.get("items"):
        return format_range(inner_schema) or format_range(
            {key: schema[key] for key in RELATIONS if key in schema}
        )
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    return ", ".join(f"{sign} {schema[key]:g}" for key, sign in RELATIONS.items() if key in schema)


def format_keys(model, excluded_keys=(), include_defaults=True):
    """Return a table of the study keys that the pydantic `model` declares."""
    schema = model.model_json_schema()
    rows = []
    for name, field in schema["properties"].items():
        if name in excluded_keys:
            continue
        row = [f"`{name}`", field["description"], format_range(field)]
        if include_defaults:
            is_required = name in schema.get("required", ()) and name != "name"
            row.append("required" if is_required else format_default(field.get("default")))
        rows.append(row)
    header = ["Key", "Meaning", "Range"]
    return format_table([*header, "Default"] if include_defaults else header, rows)


def format_default(value):
    return "" if value in (None, {}, []) else f"`{json.dumps(value).strip('"')}`"


def format_models():
    sections, gaussian_keys = [], set(MODELS["gaussian"].model_fields)
    models = MODELS | {
        "target_column": RegressionFile,
        "moments": UserMomentsModel,
        "coefficients": UserCoefficientsModel,
        "module:function": CustomModel,
        "generator": Generator,
    }
    base_models = {RegressionFile: "file", UserCoefficientsModel: "regression"}
    for name, model in models.items():
        section = f"### `{name}`\n\n{inspect.getdoc(model)}"
        documented_keys = set(DataModel.model_fields)
        if name != "gaussian" and gaussian_keys <= set(model.model_fields):
            section += " It takes the keys of `gaussian`."
            documented_keys = gaussian_keys
        if model in base_models:
            documented_keys = set(MODELS[base_models[model]].model_fields) - {name, "shares"}
        section += "\n"
        if set(model.model_fields) - documented_keys:
            section += "\n" + format_keys(model, documented_keys)
        sections.append(section)
    return "\n".join(sections)


SCOPES = {Scope.CELL: "cell", Scope.VARIANT: "setting, beta", Scope.SETTING: "setting"}


def format_dims(measure, variable):
    seed_dims = ["seed"] if measure.seeded else []
    return ", ".join([SCOPES[measure.scope], *seed_dims, *variable.dims.split()])


def format_result_variables():
    rows = [
        [
            f"`{name}`",
            format_dims(measure, variable),
            variable.long_name,
            f"`{measure.option_key}`" if measure.option_key else "",
        ]
        for measure in MEASURES
        for name, variable in measure.variables.items()
    ]
    rows = list({tuple(row): row for row in rows}.values())  # target types share some variables
    for name, size in SIZE_VARIABLES.items():
        dims = ", ".join(["the axes that it depends on", *size.dims.split()])
        rows.append([f"`{name}`", dims, size.long_name, ""])
    return format_table(["Variable", "Dimensions", "Meaning", "Present with"], rows)


def format_summary_variables():
    rows = [[f"`{name}`", text] for m in MEASURES for name, text in m.summaries.items()]
    rows = list(dict.fromkeys(map(tuple, rows)))  # target types share some variables

    def list_default_summarised(seeded):
        measures = [m for m in MEASURES if m.seeded == seeded and not (seeded and m.summaries)]
        names = (name for m in measures for name, v in m.variables.items() if v.summarised)
        return list(dict.fromkeys(names))

    averaged = "`, `".join(list_default_summarised(seeded=True))
    copied = "`, `".join([*list_default_summarised(seeded=False), *SIZE_VARIABLES])
    return (
        format_table(["Variable", "Meaning"], rows)
        + f"\nAs `<name>_mean` and `<name>_mcse`: `{averaged}`.\n"
        + f"\nCopied from the results: `{copied}`.\n"
    )


def resolve_name(name):
    """Return the attribute `name`, even if it shadows a module, as `bounds.rademacher` does."""
    package, _, rest = name.rpartition(".")
    return getattr(importlib.import_module(package), rest)


def list_exports(module):
    """Return the full names of the functions and then the classes that `module` exports."""
    names = [f"{module}.{name}" for name in importlib.import_module(module).__all__]
    calls = [name for name in names if callable(resolve_name(name))]
    return sorted(calls, key=lambda name: inspect.isclass(resolve_name(name)))


STUDY_CALLS = "run predict optimum open_results open_summary open_comparison summarise"
STUDY_CALLS += " summary.tidy summary.reduce_tasks replay replaying.Replay"
STUDY_CALLS += " MultiTaskLSSVM MultiTaskLSSVR"
ARRAY_TYPES = "Hyperparameters Sample Population Isotropic Commuting Dense"
REGRESSION_TYPES = "RegressionPopulation CoefficientDraws IsotropicCoefficients"
# For each reference page: the module whose docstring sets up its examples, and its calls.
REFERENCE = {
    "studies": ("mtlsim", [f"mtlsim.{name}" for name in STUDY_CALLS.split()]),
    "report": ("mtlsim.report", list_exports("mtlsim.report")),
    "maurer": ("mtlsim.bounds", list_exports("mtlsim.bounds")),
    "arrays": (
        "mtlsim.problem",
        [f"mtlsim.problem.{name}" for name in ARRAY_TYPES.split()]
        + list_exports("mtlsim.lssvm")
        + list_exports("mtlsim.theory"),
    ),
    "regression_theory": (
        "mtlsim.theory.regression",
        [f"mtlsim.problem.regression.{name}" for name in REGRESSION_TYPES.split()]
        + list_exports("mtlsim.theory.regression"),
    ),
}


def iter_documented_calls(names):
    """Yield (name, object) for `names`, and for their methods that have a numpydoc section."""
    for name in names:
        yield name, (call := resolve_name(name))
        for key in vars(call) if inspect.isclass(call) else ():
            member = getattr(call, key, None)
            is_defined_here = getattr(member, "__module__", "") == call.__module__
            if is_defined_here and key[0] != "_" and len(parse_sections(member)) > 1:
                yield f"{name}.{key}", member


def parse_sections(documented):
    """Return the numpydoc sections of `documented` by heading, with "" for the summary."""
    opening, *rest = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(documented) or "")
    return {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))


def iter_fields(text):
    """Yield (names, type, description) for each item in the numpydoc section `text`."""
    for item in re.split(r"\n(?=\S)", text):
        head, _, description = item.partition("\n")
        names, _, type_name = head.partition(" : ")
        yield names.split(", "), type_name, " ".join(description.split())


def format_docstring(documented):
    parts = []
    for heading, text in parse_sections(documented).items():
        if heading == "Examples":
            introduction, prompt, code = text.partition(">>>")
            parts.append(f"{introduction}```pycon\n{prompt}{code}\n```\n")
        elif heading == "Returns":
            ((type_name, _, description),) = iter_fields(text)
            parts.append(f"Returns `{', '.join(type_name)}`. {description}".strip() + "\n")
        elif heading in ("Parameters", "Attributes"):
            rows = [
                ["`" + "`, `".join(names) + "`", type_name, description.replace("|", r"\|")]
                for names, type_name, description in iter_fields(text)
            ]
            parts.append(format_table([heading[:-1], "Type and shape", "Meaning"], rows))
        else:
            parts.append(text + "\n")
    return "\n".join(parts).replace("```", "\0").replace("``", "`").replace("\0", "```")


def format_signature(name, call):
    """Return the signature of `call` without annotations, as the tables give the types."""
    full_signature = inspect.signature(call)
    parameters = [
        p.replace(annotation=p.empty)
        for p in full_signature.parameters.values()
        if p.name != "self"
    ]
    text = re.sub(r"=\(<class .*>\)", "=MEASURES", f"{name}{inspect.Signature(parameters)}")
    return textwrap.fill(text, 96, subsequent_indent="    ")


def format_reference(page_name):
    module, names = REFERENCE[page_name]
    entries = [format_docstring(importlib.import_module(module))]
    for name, call in iter_documented_calls(names):
        # A class that is only returned, and never constructed by users, needs no signature.
        is_called = {"Parameters", "Returns"} & set(parse_sections(call)) or name.startswith(
            "mtlsim.problem"
        )
        signature = f"```text\n{format_signature(name, call)}\n```\n\n" if is_called else ""
        entries.append(
            f"## `{name.removeprefix('mtlsim.')}`\n\n{signature}{format_docstring(call)}"
        )
    return "\n".join(entries)


SECTIONS = {
    **{page_name: partial(format_reference, page_name) for page_name in REFERENCE},
    "top": lambda: format_keys(StudyFile),
    "bounds": lambda: format_keys(BoundsOptions),
    "grid": lambda: format_keys(Grid, include_defaults=False),
    "precision": lambda: format_keys(Precision),
    "data": lambda: format_keys(DataModel),
    "models": format_models,
    "limits": lambda: format_table(
        ["What", "Limit"],
        [
            ["Cells plus learners' fits, seeds included", f"{limits.MAX_CELLS:,}"],
            ["Cells per seed, times the number of tasks", f"{limits.MAX_SUMMARY_ROWS:,}"],
            ["Settings: combinations of sizes and data parameters", f"{limits.MAX_SETTINGS:,}"],
            ["Seeds, given as a count", f"{axes.MAX_SEED_COUNT:,}"],
            ["Values of a `linspace` or `logspace` axis", f"{axes.MAX_AXIS_LENGTH:,}"],
            ["Grid points of one learner", f"{learner_entry.MAX_GRID_POINTS:,}"],
            ["Tasks", f"{limits.MAX_TASKS}"],
            ["Estimated memory of one job", "`max_memory_gib`"],
        ],
    ),
    "results": format_result_variables,
    "summary": format_summary_variables,
}


def regenerate_sections(text):
    return GENERATED_SECTION.sub(lambda match: match[1] + SECTIONS[match[2]]() + match[3], text)


if __name__ == "__main__":
    for page in Path(__file__).parent.rglob("*.md"):
        if GENERATED_SECTION.search(text := page.read_text(encoding="utf-8")):
            page.write_text(regenerate_sections(text), encoding="utf-8")
