#!/bin/sh
# Rebuild the shipped level model: Testing/tools/rebuild_level_model.sh [DATA_DIRECTORY]
set -eu
cd "$(dirname "$0")/../.."
data=${1:-../shared/data}
PYTHONPATH=VertebraFracture:VertebraFractureTrain python -m vertebra_fracture_train levels \
    "$data/train" "$data/more/verse" "$data/more/lumase" \
    --output VertebraFracture/vertebra_fracture/anatomy/levels.safetensors
