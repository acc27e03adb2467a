#!/bin/sh
# Makes FOLDER an environment of Python 3.12 with pip, and installs that Python
# if there is none. PYTHON, an interpreter with pip, is needed only for uv.
set -eu
folder=$1
python=$2

if python3.12 -c 'import ensurepip' 2>/dev/null; then
  python3.12 -m venv "$folder"
elif command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$(realpath -m "$folder")" \
    --override-channels --channel conda-forge python=3.12 pip
else
  "$python" -m pip install --quiet uv==0.13.15
  "$python" -m uv venv --seed --managed-python --python 3.12 "$folder"
fi
