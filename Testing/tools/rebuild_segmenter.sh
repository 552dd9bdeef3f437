#!/usr/bin/env bash
# Rebuilds the built-in segmenter's weights: rebuild_segmenter.sh DATA [WORK_DIRECTORY [TRAINING_OPTION...]]
# Three runs hold out other patients each, for the model card's cross-validation. The shipped weights continue
# the first fold on all patients.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
data=$(cd "$1" && pwd)
work=${2:-runs/segmenter}

mkdir -p "$work/scans"
cp -ru "$data"/train/verse/* "$data"/train/totalsegmentator/* "$data"/more/ct/* "$data"/extra-ct/sub-* "$work/scans"
chmod -R u+w "$work/scans"
rm "$work"/scans/sub-verse0{13,16,26,30}_* # single vertebrae
mv "$work"/scans/sub-gl003_{dir-ax_,}seg-vert_msk.nii.gz
cp "$data"/more/verse/*.nii.gz "$work/scans"
for subject in s0006 s0327; do
    cp "$data/extra-ct/${subject}_ct.nii.gz" "$work/scans/$subject/ct.nii.gz"
done

options=(--backend builtin --preset small "${@:3}")
train() { python -m vertebra_fracture_train segmenter "$work/scans" --output "$work/$1" "${@:2}" "${options[@]}"; }
train_fold() {
    echo "${@:2}" >"$work/$1.txt"
    train "$1" --initial random --steps 4000 --held-out "${@:2}"
}
train_fold fold-1 verse007 verse012 s0003
train all --initial "$work/fold-1" --steps 4000 --seed 1 --held-out none
cp "$work/all/segmenter.safetensors" "$repository/VertebraFracture/vertebra_fracture/models/"
train_fold fold-2 verse004 verse005 gl003 s0006
train_fold fold-3 verse006 verse008 verse014 s0002 s0327
