# Snakemake loads this profile automatically, because it is beside the Snakefile.

# mtlsim takes its own lock, which is released when its process exits and never needs clearing.
nolock: true
rerun-incomplete: true
# mtlsim decides what is out of date from checksums, so Snakemake's other triggers are off.
rerun-triggers: [mtime]
scheduler: greedy
keep-going: true
retries: 2
quiet: [host, reason]
