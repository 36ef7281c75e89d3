"""The names of the files and directories in a study's output directory, results/<name>/."""

import re
import time
import uuid
from pathlib import Path

FORMAT_VERSION = 2

RESULTS_DIRECTORY = Path("results")
RESULTS_STORE = "results.zarr"
SUMMARY_STORE = "summary.zarr"
STORES = (RESULTS_STORE, SUMMARY_STORE)
SUMMARY_TABLE = "summary.csv"
DISCREPANCY_TABLE = "discrepancy.csv"
TIGHTNESS_TABLE = "tightness.csv"
SUMMARY_RULE_TABLES = (DISCREPANCY_TABLE, TIGHTNESS_TABLE)
LEARNERS_DIRECTORY = "learners"
LSSVM_LEARNER_NAME = "lssvm"  # the LS-SVM's name in a comparison of learners
COMPARISON_STORE = "comparison.zarr"
COMPARISON_TABLE = "comparison.csv"
FINDINGS_FILE = "findings.txt"
REPORT_FILE = "report.html"
# The outputs of the Snakemake rules, which a user's own rule can name as inputs.
RULE_OUTPUTS = (
    *SUMMARY_RULE_TABLES,
    *(*STORES, SUMMARY_TABLE, COMPARISON_STORE, COMPARISON_TABLE),
    REPORT_FILE,
)
FIGURES_DIRECTORY = "figures"
TABLES_DIRECTORY = "tables"
SHARDS_DIRECTORY = "shards"
STAGING_DIRECTORY = "staging"
MOMENTS_DIRECTORY = "moments"
VERSIONS_DIRECTORY = "versions"
JOBS_DIRECTORY = "jobs"
# In JOBS_DIRECTORY: the files of the jobs that follow assembly, which have one path in every run.
POSTPROCESS_JOBS_DIRECTORY = "postprocess"
LATEST_RUN_FILE = ".latest"  # a file in JOBS_DIRECTORY that names the most recent run
PARTIAL_DIRECTORY = "partial"
USER_CODE_DIRECTORY = "user_code"  # in a saved version of the results: the user's source files
SUMMARY_PARTS_DIRECTORY = ".parts"  # in a saved version: the stores that summary.zarr joins
GENERATIONS_DIRECTORY = ".generations"  # in RESULTS_DIRECTORY; see store/generations.py


def get_learner_store_path(name: str) -> str:
    """Return the store path of the learner `name`, with special characters percent-encoded."""
    escaped = re.sub(r'^\.|[/\\:*?"<>|%]', lambda match: f"%{ord(match[0]):02X}", name)
    return f"{LEARNERS_DIRECTORY}/{escaped}.zarr"


def make_run_id() -> str:
    """Return a unique name for a run's directories, which sorts by the time of this call."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
