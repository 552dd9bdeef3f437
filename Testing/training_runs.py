"""Settings and helpers for the training tests."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vertebra_fracture import load_model
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.data.provenance import select_unseen_patients

MINIMAL_SETTINGS = PRESETS["template"].apply_overrides(
    points=128, pretrain_steps=3, pretrain_batch_size=2, fit_steps=2, fit_batch_size=2, progress=False, device="cpu"
)


def list_training_patients(model_path, dataset):
    """Return the patients of `dataset` that the model was trained on, as one string."""
    return " ".join(
        sorted(dataset.patients - select_unseen_patients(dataset, load_model(model_path).trained_on).patients)
    )


def read_events(run_directory):
    return EventAccumulator(str(run_directory / "tensorboard")).Reload()


def read_losses(run_directory):
    return [event.value for event in read_events(run_directory).Scalars("loss")]
