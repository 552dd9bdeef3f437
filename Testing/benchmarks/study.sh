#!/usr/bin/env bash
# The figures of docs/study.md: study.sh DATA_DIRECTORY WORK_DIRECTORY [options of `study`, such as --jobs 16]
# DATA_DIRECTORY has train/, more/, check/ and grades.csv, as ../shared/data does.
set -euo pipefail
data=$(realpath "$1") work=$2
shift 2
run_training() { python -m vertebra_fracture_train "$@"; }
link_masks() { mkdir -p "masks/$1" && for file in "${@:2}"; do ln -sf "$file" "masks/$1/"; done; }
mkdir -p "$work" && cd "$work"

link_masks graded "$data"/{train,more}/verse/sub-verse0*  # VerSe19
link_masks ct "$data"/train/verse/sub-verse0{05,06,07,08,12,14}* "$data"/more/ct/*
link_masks verse20 "$data"/train/verse/sub-{gl,verse[5-8]}*
link_masks check "$data"/check/verse{0,2}*  # VerSe19, with masks drawn by a model
run_training prepare masks/check --grades "$data/grades.csv" --labels verse --output check
run_training prepare masks/graded --grades "$data/grades.csv" --labels verse --output graded
run_training prepare masks/ct --grades "$data/grades.csv" --labels verse --intensities --output ct
run_training prepare masks/verse20 "$data/train/totalsegmentator" "$data/more/lumase" --labels verse --output shapes

common=(--preset small --pretrain-on shapes --folds 3 --seeds 3 --percents 100 "$@")
run_training study graded --output study "${common[@]}" --percents 10 25 50 \
    --models {conv,point,graph}-{conv,point,pbshape} point-end-to-end
cp study/hold-out.png .
run_training study graded --output study "${common[@]}"
run_training study ct --output study-ct "${common[@]}" --models image-end-to-end conv-end-to-end

# Point to pbShape alone: its time, and other patients with masks drawn by a model
time (
    run_training pretrain shapes --preset small --device cpu --output pretrained
    run_training fit graded --preset small --device cpu --pretrained pretrained --output small.safetensors
)
run_training evaluate check --model small.safetensors --output evaluation
