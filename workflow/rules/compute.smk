# These rules add shards to results/<name>/shards/. They declare only flag files as outputs, so
# that Snakemake never deletes a shard.


# Compute the measures that need no seeds. They run first, as they supply the thresholds.
# Every other rule that runs a job inherits this rule's resources and command.
rule predict:
    input:
        RUN.make_job_input_function("prepare"),
    output:
        "results/{name}/jobs/{run}/{stage}/{job}.done",
    log:
        "results/{name}/jobs/{run}/{stage}/{job}.log",
    wildcard_constraints:
        stage="predict",
    threads: RUN.jobs.get_thread_count
    resources:
        mem_mb=RUN.jobs.compute_memory_mb,
        runtime=RUN.jobs.compute_runtime,
    params:
        python=RUN.python_executable,
        job=RUN.jobs.get_path_stem,
    message:
        "{wildcards.name}: theory at {wildcards.job}"
    shell:
        JOB_COMMAND


# Download the data on this machine, as cluster nodes often have no network.
use rule predict as prepare with:
    input:
        [],
    wildcard_constraints:
        stage="prepare",
    localrule: True
    message:
        "{wildcards.name}: preparing the data"


# Compute each seed's measures: sample the data, train, test and evaluate the bounds.
use rule predict as simulate with:
    input:
        RUN.make_job_input_function("prepare", "predict"),
    wildcard_constraints:
        stage="simulate",
    message:
        "{wildcards.name}: training at {wildcards.job}"


# Fail if any job wrote a .failed file. Those failures are deterministic, so do not retry.
rule check_failed_seeds:
    input:
        RUN.make_job_input_function("predict", "simulate"),
    output:
        touch("results/{name}/jobs/{run}/check_failed_seeds/all.done"),
    log:
        "results/{name}/jobs/{run}/check_failed_seeds/all.log",
    retries: 0
    localrule: True
    params:
        round_directory=subpath(output[0], ancestor=2),
    message:
        "{wildcards.name}: checking for failed seeds"
    shell:
        "! (cat {params.round_directory:q}/*/*.failed 2> /dev/null || true) | tee {log:q} | grep . >&2"


# End a round of seeds. Their standard errors then decide which settings need more.
checkpoint end_seed_round:
    input:
        RUN.make_job_input_function("check_failed_seeds"),
    output:
        touch("results/{name}/jobs/{run}/end_seed_round.done"),
    localrule: True
    message:
        "{wildcards.name}: checking the standard errors"
