#!/usr/bin/env bash
# Rebuilds the shipped weights: rebuild_default_model.sh MASK_DIRECTORY GRADES [WORK_DIRECTORY]
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
work=${3:-runs/default}

vertebra-fracture-train prepare "$1" --grades "$2" --labels verse --output "$work/dataset"
vertebra-fracture-train pretrain "$work/dataset" --output "$work/pretrained" --steps 3000 --learning-rate 0.0015 \
    --restoring-steps 2000
vertebra-fracture-train fit "$work/dataset" --pretrained "$work/pretrained" --output "$work/default.safetensors"
cp "$work/default.safetensors" "$repository/VertebraFracture/vertebra_fracture/models/"
