#!/usr/bin/env bash
# Rebuilds the shipped repair weights: rebuild_repair_model.sh DATA_DIRECTORY [TRAINING_OPTION...]
# DATA_DIRECTORY holds train/, more/ and extra-ct/. Their files are linked so that each CT lies beside its mask.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
data=$(cd "$1" && pwd)
scans=$(mktemp -d)
trap 'rm -rf "$scans"' EXIT

ln -s "$data"/train/verse/*.nii.gz "$scans"
ln -sf "$data"/more/{verse,lumase,ct}/*.nii.gz "$data"/extra-ct/sub-*.nii.gz "$scans"
mv "$scans/sub-gl003_ct.nii.gz" "$scans/sub-gl003_dir-ax_ct.nii.gz"  # as its mask is named
cp -rs --no-preserve=mode "$data"/train/totalsegmentator/* "$scans"
for ct in "$data"/extra-ct/s[0-9]*_ct.nii.gz; do
    ln -s "$ct" "$scans/$(basename "$ct" _ct.nii.gz)/ct.nii.gz"
done
python -m vertebra_fracture_train.repair "$scans" --labels verse \
    --output "$repository/VertebraFracture/vertebra_fracture/models/repair.safetensors" "${@:2}"
