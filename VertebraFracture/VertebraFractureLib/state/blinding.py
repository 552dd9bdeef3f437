"""Remove the model's output from a study before it enters the scene, so that no name, tool tip or file reveals it."""

from vertebra_fracture.core import Finding, Morphometry, Reason, Study


def blind_study(study: Study) -> Study:
    """Return a copy with only the masks, the body geometry and the reader's own decisions.

    A collapsed body may be excluded as a fragment or as misshapen, so exclusion reasons are kept only at the ends of
    the spine.
    """
    inner_indices = [
        index
        for index, finding in enumerate(study.vertebrae)
        if not (finding.reason and (finding.reason.is_out_of_scope or finding.reason.is_scan_edge))
    ]
    vertebrae = tuple(
        Finding(
            finding.level,
            finding.center_ras,
            Reason.BLIND if inner_indices and inner_indices[0] <= index <= inner_indices[-1] else finding.reason,
            review=finding.review,
            mask_mm3=finding.mask_mm3,
            morphometry=Morphometry(body=finding.body),
            mask=finding.mask,
        )
        for index, finding in enumerate(study.vertebrae)
    )
    return Study(vertebrae, study.model, study.device, exam=study.exam)


def is_blinded(study: Study) -> bool:
    """Return whether `study` was produced by `blind_study`."""
    return any(finding.reason is Reason.BLIND for finding in study.vertebrae)
