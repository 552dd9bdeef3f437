"""Compare a study with a prior study in the same scene."""

from dataclasses import replace

from vertebra_fracture.core import InputError, Prior, Study
from vertebra_fracture.pipeline import compare_with_prior

from .input_nodes import read_ct
from .result import SceneResult


def set_prior(result: SceneResult, prior: SceneResult | None) -> None:
    """Compare `result` with `prior`, or remove the comparison if `prior` is None.

    Raises:
        InputError: If `prior` is stale, belongs to another patient or is a later scan. Nothing is modified.
    """
    study = result.study
    if prior is None:
        study = replace(
            study, prior=None, vertebrae=tuple(replace(finding, change=None) for finding in study.vertebrae)
        )
    elif prior.stale:
        raise InputError(f"the findings of {prior.name} are out of date; press Apply on it first")
    else:
        study = replace(compare_with_prior(study, prior.study), prior=Prior(prior.study.exam.study_date))
    signature = result.study.signature if study.vertebrae == result.study.vertebrae else None
    result.study, result.prior = replace(study, signature=signature), prior


def update_comparisons(changed: SceneResult) -> None:
    """Recompute every comparison that involves `changed`, after new findings or decisions."""
    for result in SceneResult.find_all():
        if (prior := result.prior) and changed.node in (result.node, prior.node):
            try:
                set_prior(result, prior)
            except InputError as error:
                set_prior(result, None)
                result.study = result.study.with_warnings(f"no longer compared with {prior.name}: {error}")


def attach_prior_images(result: SceneResult) -> Study:
    """Return the study with its prior's masks and CT attached, for the report's figures."""
    study, prior = result.study, result.prior
    if not (study.prior and prior):
        return study
    return replace(study, prior=replace(study.prior, study=prior.study, ct=prior.ct and read_ct(prior.ct)))
