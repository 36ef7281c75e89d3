"""The adapter to Snakemake: splitting a plan into jobs, and running each job."""
