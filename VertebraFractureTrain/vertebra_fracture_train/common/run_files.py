"""The names of the files in which a run shows its progress."""

LOSS_FILE_NAME = "loss.csv"  # a line per step: its number and its loss
PREVIEW_DIRECTORY_NAME = "pictures"
