#!/usr/bin/env bash
# Installs the last commit from a wheel and from a git URL, and runs a study outside the checkout.
set -euo pipefail
checkout=$(git rev-parse --show-toplevel)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"

"${PYTHON:-python3}" -m venv env
git clone --quiet "$checkout" clone
env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
rm -rf clone

for source in dist/*.whl "git+file://$checkout"; do
    env/bin/pip install --quiet --constraint "$checkout/constraints.txt" "$source"
    study_directory=$(mktemp -d "$temporary_directory/a study.XXXX")
    (
        cd "$study_directory"
        "$temporary_directory/env/bin/mtlsim" init
        "$temporary_directory/env/bin/mtlsim" run study.yaml --cores 2 --quiet all
        test -s results/study/report.html
    )
    env/bin/pip uninstall --quiet --yes mtlsim
    echo "Installed and ran from $source"
done
