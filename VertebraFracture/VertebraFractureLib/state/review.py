"""Apply the reader's decisions. Each function returns a new study and leaves the model's findings unchanged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vertebra_fracture.core import (
    CERVICAL,
    LEVELS,
    SACRAL,
    THORACOLUMBAR,
    TRANSITIONAL_LEVELS,
    Acuity,
    Finding,
    HeightSite,
    InputError,
    Point,
    ReaderHeight,
    Reason,
    Review,
    Shape,
    Study,
    VertebraMask,
    transform_points,
)

_MIN_CENTER_DISTANCE_MM = 8.0  # two bodies, however collapsed, are never nearer


def set_decision(
    study: Study, index: int, grade: int | None = None, deformity: bool = False, ungradable: bool = False
) -> Study:
    """Set the grade, deformity or ungradable flag of vertebra `index`. With none of them, clear its decision."""
    finding = study.vertebrae[index].with_review(grade=grade, deformity=deformity, ungradable=ungradable)
    return _replace_findings(
        study, {index: finding if finding.reader_grade else finding.with_review(shape=None, acuity=None)}
    )


def correct_shape(study: Study, index: int, shape: Shape) -> Study:
    """Set the fracture shape of vertebra `index`, which also confirms its current grade."""
    finding = _confirm_fracture(study.vertebrae[index], "a shape")
    return _replace_findings(study, {index: finding.with_review(shape=None if shape == finding.shape else shape)})


def set_acuity(study: Study, index: int, acuity: Acuity | None) -> Study:
    """Set the acuity of the fracture at vertebra `index`, which also confirms its current grade."""
    finding = _confirm_fracture(study.vertebrae[index], "an acuity")
    return _replace_findings(study, {index: finding.with_review(acuity=acuity)})


def set_note(study: Study, index: int, note: str) -> Study:
    """Set the free text of vertebra `index`."""
    return _replace_findings(study, {index: study.vertebrae[index].with_review(note=" ".join(note.split()))})


def set_height(study: Study, index: int, site: HeightSite, ends_ras: np.ndarray) -> Study:
    """Store the ruler with the ends `ends_ras` (2, 3) as the reader's height of vertebra `index` at `site`."""
    finding = study.vertebrae[index]
    others = [height for height in (finding.review or Review()).heights if height.site != site]
    return _replace_findings(study, {index: finding.with_review(heights=(*others, _create_height(site, ends_ras)))})


def clear_heights(study: Study, index: int) -> Study:
    """Remove the reader's heights of vertebra `index`."""
    return _replace_findings(study, {index: study.vertebrae[index].with_review(heights=())})


def add_vertebra(study: Study, center_ras: Point) -> Study:
    """Add a vertebra that the mask lacks, named after its neighbors.

    If no name is free between them, the levels above it are counted one higher.

    Raises:
        InputError: A vertebra is already at `center_ras`, or no level can lie there.
    """
    if near := _find_near_finding(study.vertebrae, center_ras):
        raise InputError(f"{near.name} is already there; click the centre of a body that the mask lacks")
    index = sum(finding.center_ras[2] > center_ras[2] for finding in study.vertebrae)
    if (name := _find_free_name(study, index)) is None:
        if index in (0, len(study.vertebrae)):
            raise InputError("no level can lie there")
        name = study.vertebrae[index - 1].name
        shifted = shift_levels(replace(study, vertebrae=study.vertebrae[:index]), -1)
        study = _replace_findings(study, dict(enumerate(shifted.vertebrae)))
    # `level` identifies a finding, so it must be unique even if the mask uses `name` for another vertebra.
    unused_levels = [level for level in LEVELS if all(finding.level != level for finding in study.vertebrae)]
    level = min(unused_levels, key=lambda level: abs(LEVELS.index(level) - LEVELS.index(name)))
    return _insert_finding(study, Finding(level, center_ras, Reason.NOT_IN_MASK, review=Review(level=name)))


def remove_vertebra(study: Study, index: int) -> Study:
    """Remove vertebra `index`, which the reader added."""
    return replace(study, vertebrae=study.vertebrae[:index] + study.vertebrae[index + 1 :], signature=None)


def has_renamed_masks(study: Study, reviewed: Study) -> bool:
    """Return whether a vertebra with a mask has another name in `reviewed`, which requires a new analysis."""
    names = {finding.level: finding.name for finding in study.vertebrae}
    return any(finding.name != names[finding.level] for finding in reviewed.vertebrae if not finding.is_added)


def rename_level(study: Study, index: int, level: str) -> Study:
    """Rename vertebra `index` to `level`. Raises InputError if another vertebra has that name."""
    if any(finding.name == level for other_index, finding in enumerate(study.vertebrae) if other_index != index):
        raise InputError(f"another vertebra is already named {level}; rename that one first, or shift all levels")
    return _replace_findings(study, {index: _rename_finding(study.vertebrae[index], level)})


def shift_levels(study: Study, step: int) -> Study:
    """Shift all level names up (`step` -1) or down (1). Sacral levels keep their names, so L5 becomes L6."""
    has_t13 = any("T13" in (finding.level, finding.name) for finding in study.vertebrae)
    order = [level for level in CERVICAL + THORACOLUMBAR if level != "T13" or has_t13]
    shifted = {}
    for index, finding in enumerate(study.vertebrae):
        if (level := finding.name) not in SACRAL:
            position = order.index(level) + step
            if not 0 <= position < len(order):
                raise InputError(f"there is no level {'above' if step < 0 else 'below'} {level}")
            shifted[index] = _rename_finding(finding, order[position])
    return _replace_findings(study, shifted)


def analyze_keeping_decisions(
    analyze: Callable[[Sequence[VertebraMask]], Study], masks: Sequence[VertebraMask], previous_study: Study | None
) -> tuple[Study, list[str]]:
    """Analyze `masks` under their reviewed names, keeping decisions on vertebrae with unchanged voxels.

    If a transform has moved the masks, the reader's rulers and added vertebrae move with them.

    Returns:
        The study, in which each finding's `level` remains the segmentation's name, and the levels whose decision was
        dropped.
    """
    previous_findings = previous_study.vertebrae if previous_study else ()
    matches = {
        mask.level: next((previous for previous in previous_findings if _has_same_voxels(previous, mask)), None)
        for mask in masks
    }
    names = {mask.level: mask.level for mask in masks} | {
        previous.level: previous.name for previous in previous_findings if previous.mask and previous.level in matches
    }
    is_relabeled = any(previous and previous.level != level for level, previous in matches.items())
    if is_relabeled or len(set(names.values())) < len(masks):  # renamed segments or duplicate names reset the renames
        names = {level: level for level in matches}
    previous_levels = {previous.level for previous in previous_findings if previous.mask}
    masks = [replace(mask, is_locked=_is_edited(mask, matches[mask.level], previous_levels)) for mask in masks]
    study = analyze([_rename_mask(mask, names[mask.level]) for mask in masks])

    masks_by_name = {names[mask.level]: mask for mask in masks}
    vertebrae = []
    motions: dict[Point, np.ndarray] = {}
    for finding in study.vertebrae:
        mask = masks_by_name[finding.level]
        previous = matches[mask.level]
        if previous and previous.mask:
            motions[previous.center_ras] = mask.volume.ijk_to_ras @ previous.mask.volume.ras_to_ijk
        review = _move_finding(previous, motions).review if previous else None
        vertebrae.append(_rename_finding(replace(finding, level=mask.level, mask=mask, review=review), finding.level))
    gaps = tuple(
        replace(gap, above=masks_by_name[gap.above].level, below=masks_by_name[gap.below].level) for gap in study.gaps
    )
    study, kept = replace(study, vertebrae=tuple(vertebrae), gaps=gaps), list(matches.values())
    for added in (previous for previous in previous_findings if previous.is_added):
        moved = _move_finding(added, motions)
        is_name_taken = any(added.name == finding.name or added.level == finding.level for finding in vertebrae)
        if not (is_name_taken or _find_near_finding(vertebrae, moved.center_ras)):  # or else the mask now has it
            study = _insert_finding(study, moved)
            kept.append(added)
    dropped = [
        previous.name
        for previous in previous_findings
        if (previous.is_decided or previous.is_annotated) and not any(previous is match for match in kept)
    ]
    return study, dropped


def _rename_mask(mask: VertebraMask, level: str) -> VertebraMask:
    return mask if level == mask.level else replace(mask, level=level, level_confidence=None)


def _move_finding(finding: Finding, motions: dict[Point, np.ndarray]) -> Finding:
    """Transform the center and the reader's rulers of `finding` by the motion of the nearest mask.

    Args:
        finding: A finding of the previous analysis.
        motions: The (4, 4) matrix from previous to current RAS of each unedited mask, by its previous center.
    """
    if not motions:
        return finding
    matrix = motions[min(motions, key=lambda center_ras: math.dist(center_ras, finding.center_ras))]
    if np.allclose(matrix, np.eye(4), atol=1e-4):
        return finding

    def move_points(points_ras: Sequence[Point]) -> np.ndarray:
        return transform_points(np.array(points_ras), matrix[:3, :3], matrix[:3, 3])

    heights = (finding.review or Review()).heights
    moved = finding.with_review(heights=tuple(_create_height(h.site, move_points(h.ends_ras)) for h in heights))
    return replace(moved, center_ras=tuple(move_points([finding.center_ras])[0].round(3).tolist()))


def _create_height(site: HeightSite, ends_ras: np.ndarray) -> ReaderHeight:
    lower_ras, upper_ras = map(tuple, ends_ras.round(3).tolist())
    return ReaderHeight(site, round(math.dist(lower_ras, upper_ras), 1), (lower_ras, upper_ras))


def _is_edited(mask: VertebraMask, match: Finding | None, previous_levels: set[str]) -> bool:
    """Return whether the reader has edited `mask`, now or earlier. Such a mask is not repaired."""
    return bool(match.mask and match.mask.is_locked) if match else mask.level in previous_levels


def _has_same_voxels(finding: Finding, mask: VertebraMask) -> bool:
    return bool(finding.mask and np.array_equal(finding.mask.volume.voxels, mask.volume.voxels))


def _confirm_fracture(finding: Finding, attribute: str) -> Finding:
    if not finding.effective_grade:
        raise InputError(f"only a fracture has {attribute}; give the grade first")
    return finding.with_review(grade=finding.effective_grade, ungradable=False)


def _find_near_finding(findings: Sequence[Finding], center_ras: Point) -> Finding | None:
    return next((f for f in findings if math.dist(f.center_ras, center_ras) < _MIN_CENTER_DISTANCE_MM), None)


def _find_free_name(study: Study, index: int) -> str | None:
    """Return the usual level that fits between vertebrae `index - 1` and `index`, next to an existing one."""
    ranks = [-1, *(LEVELS.index(finding.name) for finding in study.vertebrae), len(LEVELS)]
    between = LEVELS[ranks[index] + 1 : ranks[index + 1]]
    names = [name for name in between if name not in (*TRANSITIONAL_LEVELS, "sacrum") and name not in study]
    return names[-1 if index == 0 else 0] if names else None


def _insert_finding(study: Study, added: Finding) -> Study:
    index = sum(finding.center_ras[2] > added.center_ras[2] for finding in study.vertebrae)
    return replace(study, vertebrae=(*study.vertebrae[:index], added, *study.vertebrae[index:]), signature=None)


def _rename_finding(finding: Finding, level: str) -> Finding:
    """An added vertebra always stores its name, because it exists only as long as it has a review."""
    return finding.with_review(level=None if level == finding.level and not finding.is_added else level)


def _replace_findings(study: Study, replacements: dict[int, Finding]) -> Study:
    """Return `study` with these findings by index. Any change removes the signature."""
    vertebrae = tuple(replacements.get(index, previous) for index, previous in enumerate(study.vertebrae))
    return study if vertebrae == study.vertebrae else replace(study, vertebrae=vertebrae, signature=None)
