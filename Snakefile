# Runs config/config.yaml, or the study given with --configfile. In a module, `config` is the study.

from snakemake.utils import min_version

min_version("9.27")

from mtlsim.workflow.job_files import JOB_COMMAND
from mtlsim.workflow.run import WorkflowRun

# There is no `configfile:` directive, as its keys would leak into every other study.
RUN = WorkflowRun(workflow, config)


wildcard_constraints:
    name=RUN.name_pattern,
    run="[^/]+",
    job="[^/]+",


rule all:
    input:
        RUN.targets,
    localrule: True


include: "workflow/rules/compute.smk"
include: "workflow/rules/results.smk"


onerror:
    RUN.report_failures()
