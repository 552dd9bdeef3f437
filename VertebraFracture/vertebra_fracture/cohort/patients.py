"""Group a cohort's studies by patient, and order each patient's scans by date."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from ..core import Exam, InputError
from ..inputs import StudyFiles, normalize_patient_id, normalize_text
from .listing import CohortStudy
from .store import StudyStore


class PatientRegistry:
    """The patient and date of each study during one run. For anonymous studies these exist only here, in memory.

    Until a study is analysed they are presumed from a header; afterwards they are those of the analysed series.

    Args:
        store: The cohort.
        inputs: The files of this run's studies, by study ID.
    """

    def __init__(self, store: StudyStore, inputs: Mapping[str, StudyFiles]) -> None:
        self._store, self._inputs = store, inputs
        self._patients: dict[str, str] = {}  # the normalized patient, by study ID
        self._dates: dict[str, dict[str, str | None]] = defaultdict(dict)  # by patient, then by study ID
        self._affected_patients: set[str] = set()
        self._spellings: dict[str, str] = {}
        self._pseudonyms: dict[str, str] = {}
        self._used_pseudonyms = {study.patient for study in store.studies if study.is_anonymous}
        self._numbers = itertools.count(1)
        claimed_pseudonyms = set()
        for study in store.studies:
            exam = Exam(study.patient_id, study.study_date)
            if files := inputs.get(study.id):
                is_known = study.has_results and not study.is_anonymous
                exam = files.exam.fill_from(exam) if is_known else files.presumed_exam
            patient = self._register_study(study, exam)
            if study.is_anonymous and study.patient not in claimed_pseudonyms and patient not in self._pseudonyms:
                self._pseudonyms[patient] = study.patient
                claimed_pseudonyms.add(study.patient)

    def assign_patient(self, study: CohortStudy, exam: Exam, anonymous: bool) -> CohortStudy:
        """Return `study` with the patient and date of `exam`, or with only a pseudonym if `anonymous`."""
        patient = self._register_study(study, exam)
        if not anonymous:
            label = self._spellings[patient]
            return replace(
                study, patient=label, patient_id=exam.patient_id, study_date=exam.study_date, is_anonymous=False
            )
        if study.is_anonymous and not normalize_patient_id(exam.patient_id):
            self._pseudonyms.setdefault(patient, study.patient)
        if patient not in self._pseudonyms:
            labels = (f"patient-{number}" for number in self._numbers)
            self._pseudonyms[patient] = next(label for label in labels if label not in self._used_pseudonyms)
        return replace(study, patient=self._pseudonyms[patient], patient_id=None, study_date=None, is_anonymous=True)

    def get_priors(self, study: CohortStudy) -> tuple[CohortStudy, ...]:
        """Return the patient's screened studies with an earlier date, newest first."""
        dates = self._dates[self._patients[study.id]]
        earlier = [(date, study_id) for study_id, date in dates.items() if date and date < (dates[study.id] or "")]
        prior_ids = [study_id for _, study_id in sorted(earlier, key=lambda item: item[0], reverse=True)]
        if study.is_anonymous:  # the dates of anonymous studies outside this run are unknown
            prior_ids += [
                study_id for study_id in study.priors if not (study_id in self._inputs or study_id in prior_ids)
            ]
        return tuple(prior for prior in map(self._store.get_study, prior_ids) if prior and prior.has_results)

    def group_into_rounds(self, studies: Iterable[CohortStudy]) -> list[list[CohortStudy]]:
        """Group each patient's first date with all undated studies, then each patient's second date, and so on."""
        rounds: dict[int, list[CohortStudy]] = defaultdict(list)
        for study in studies:
            dates = self._dates[self._patients[study.id]]
            rounds[len({date for date in dates.values() if date and date < (dates[study.id] or "")})].append(study)
        return [rounds[number] for number in sorted(rounds)]

    def list_outdated_comparisons(self) -> Iterator[CohortStudy]:
        """Yield the studies of this run's patients whose earlier scans are not those that they were compared with."""
        for study in self._store.studies:
            if self._patients.get(study.id) not in self._affected_patients or not study.has_results:
                continue
            if study.priors == {prior.id: prior.version for prior in self.get_priors(study)}:
                continue
            if not study.error if study.id in self._inputs else not study.is_anonymous and _has_analyzed_inputs(study):
                yield study

    def _register_study(self, study: CohortStudy, exam: Exam) -> str:
        """Record the study's patient and date, and return the normalized patient."""
        label = exam.patient_id if normalize_patient_id(exam.patient_id) else None
        label = label or study.default_patient or study.patient
        patient = normalize_text(label)
        if study.id in self._patients:
            del self._dates[self._patients[study.id]][study.id]
        self._patients[study.id], self._dates[patient][study.id] = patient, exam.study_date
        self._spellings.setdefault(patient, label)
        if study.id in self._inputs:
            self._affected_patients |= {patient, normalize_text(study.patient)}
        return patient


def _has_analyzed_inputs(study: CohortStudy) -> bool:
    """Return whether the study's paths still hold its own scan."""
    with suppress(InputError):
        return bool(study.content_hash) and study.hash_current_input() == study.content_hash
    return False
