# These rules build a version in results/<name>/versions/, and copy its files to results/<name>/.


# Move some partitions from their shards into zarr chunks, and compute their moments over seeds.
use rule predict as assemble with:
    input:
        RUN.make_job_input_function("check_failed_seeds"),
    wildcard_constraints:
        stage="assemble",
    message:
        "{wildcards.name}: assembling {wildcards.job}"


# Join the new chunks and the unchanged ones of earlier versions into results.zarr.
use rule predict as consolidate with:
    input:
        RUN.make_consolidation_input_function(checkpoints),
    output:
        touch(".snakemake/mtlsim/{name}/{job}.complete"),
    log:
        "results/{name}/jobs/postprocess/{job}.log",
    wildcard_constraints:
        job=RUN.get_pending_pattern("assemble"),
    localrule: True
    message:
        "{wildcards.name}: consolidating the stores"


# How far is the theory from the simulation, in each cell and task?
use rule predict as summarise_discrepancy with:
    input:
        RUN.make_stage_input_function("assemble"),
    output:
        "results/{name}/{job,discrepancy.csv}",
    log:
        "results/{name}/jobs/postprocess/{job,discrepancy.csv}.log",
    message:
        "{wildcards.name}: summarising the discrepancy between theory and simulation"


# How tight is each of Maurer's bounds, in each cell?
use rule predict as summarise_tightness with:
    input:
        RUN.make_stage_input_function("assemble"),
    output:
        "results/{name}/{job,tightness.csv}",
    log:
        "results/{name}/jobs/postprocess/{job,tightness.csv}.log",
    message:
        "{wildcards.name}: summarising the tightness of the bounds"


# Select each learner's hyperparameters, and compute the paired differences between learners.
use rule predict as compare_learners with:
    input:
        RUN.make_stage_input_function("assemble"),
    output:
        touch(".snakemake/mtlsim/{name}/{job}.complete"),
    log:
        "results/{name}/jobs/postprocess/{job}.log",
    wildcard_constraints:
        job=RUN.get_pending_pattern("compare_learners"),
    message:
        "{wildcards.name}: comparing the learners"


# Summarise the other measures, such as the transfer gain, and join all statistics in one summary.
use rule predict as summarise with:
    input:
        RUN.make_stage_input_function("assemble", "summarise_discrepancy", "summarise_tightness"),
    output:
        touch(".snakemake/mtlsim/{name}/{job}.complete"),
    log:
        "results/{name}/jobs/postprocess/{job}.log",
    wildcard_constraints:
        job=RUN.get_pending_pattern("summarise"),
    message:
        "{wildcards.name}: joining the summaries"


# Replace the published stores together, with hard links where possible.
rule publish:
    input:
        RUN.make_stage_input_function(
            "summarise_discrepancy",
            "summarise_tightness",
            "compare_learners",
            "summarise",
        ),
    output:
        RUN.comparison_outputs,
        results=directory("results/{name}/results.zarr"),
        summary=directory("results/{name}/summary.zarr"),
        table="results/{name}/summary.csv",
    log:
        "results/{name}/jobs/publish.log",
    localrule: True
    params:
        python=RUN.python_executable,
        output_directory=subpath(output.table, parent=True),
        digest=RUN.digest,
    message:
        "{wildcards.name}: publishing"
    shell:
        "{params.python:q} -m mtlsim publish {params.output_directory:q} {params.digest} 2>&1 | tee {log:q} >&2"


# Write the findings, figures and tables, and the page that has them all.
use rule predict as report with:
    input:
        RUN.get_report_inputs,
    output:
        report("results/{name}/{job,report.html}", category="{name}"),
    log:
        "results/{name}/jobs/postprocess/{job,report.html}.log",
    message:
        "{wildcards.name}: writing the report"
