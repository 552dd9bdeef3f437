"""Compare a study with several earlier scans of its patient."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..core import Change, ComparisonSkipReason, InputError, Prior, Study
from ..outputs import join_names
from ..pipeline import compare_with_prior

_NOT_SHOWN_REASONS = (
    ComparisonSkipReason.NOT_IN_PRIOR,
    ComparisonSkipReason.PRIOR_NOT_ASSESSED,
    ComparisonSkipReason.UNCONFIRMED,
    ComparisonSkipReason.AMBIGUOUS,
)


def compare_with_priors(study: Study, priors: Mapping[str, Callable[[], Study]]) -> Study:
    """Compare each vertebra with the latest scan that shows it. A rejected comparison only adds a warning.

    Args:
        study: The current scan.
        priors: A function that loads each earlier scan, by study name, newest first. Only those needed are called.
    """
    comparisons: dict[str, Study] = {}
    sources: dict[int, str] = {}  # by index of a vertebra: the name of the scan that shows it
    for name, load_prior in priors.items():
        try:
            comparisons[name] = compare_with_prior(study, load_prior())
        except InputError as error:
            study = study.with_warnings(f"not compared with {name}: {error}")
            continue
        for index, finding in enumerate(comparisons[name].vertebrae):
            if _is_shown(finding.change) and not finding.reason:
                sources.setdefault(index, name)
        if len(sources) == len(study.assessed):
            break
    if not comparisons:
        return study

    # The summary names one date. A fracture that is new since a later scan is also new since the oldest one.
    progressed = {name for index, name in sources.items() if comparisons[name].vertebrae[index].has_progressed}
    used_names = [name for name in comparisons if name in sources.values()] or list(comparisons)
    main_name = next((name for name in reversed(used_names) if name in progressed), used_names[0])
    vertebrae = tuple(
        comparisons[sources.get(index, main_name)].vertebrae[index] for index in range(len(study.vertebrae))
    )
    prior, other_studies = comparisons[main_name].prior or Prior(), dict[str, Study]()
    for name in used_names:
        levels = [vertebrae[index].level for index in sorted(sources) if sources[index] == name != main_name]
        if levels and (other := comparisons[name].prior) and other.study:
            other_studies |= dict.fromkeys(levels, other.study)
            study = study.with_warnings(f"the prior scan for {join_names(levels)} is {name}, not {main_name}")
    return replace(study, vertebrae=vertebrae, prior=replace(prior, other_studies=other_studies))


def _is_shown(change: Change | None) -> bool:
    return change is not None and change.reason not in _NOT_SHOWN_REASONS
