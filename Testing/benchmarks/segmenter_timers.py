"""The jobs with which ct_speed.py times TotalSegmentator inside its worker."""

import time

from vertebra_fracture.core import import_on_use

library_durations_s = []


def add_timer(function):
    def call_with_timer(*arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        library_durations_s.append(time.perf_counter() - start)
        return result

    return call_with_timer


def install_timers(context):
    """Time the import of TotalSegmentator, and each of its models with its resampling."""
    backend = add_timer(import_on_use)("vertebra_fracture.ct.backends.total_segmentator")
    backend._run_model = add_timer(backend._run_model)


def get_library_duration_s(context):
    return sum(library_durations_s)
