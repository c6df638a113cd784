#!/usr/bin/env bash
# Everything that needs a CUDA device. Needs FWCORE_DATA filled by `fwcore fetch`, and no Streamlit.
# Usage: benchmarks/gpu_checks.sh [output folder]
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/gpu}
mkdir -p "$out"

python -c 'import torch; assert torch.cuda.is_available(), "no CUDA device"'
python -m pytest tests/test_gpu.py | tee "$out/tests.txt"
python -m benchmarks speed paper_times breadth strength active_set l1_strength minimum_norm fewest_pixels defences mnist_sweep --device cuda | tee "$out/benchmarks.txt"
python -m fwcore reproduce all --device cuda --out "$out/paper" | tee "$out/paper.txt"
