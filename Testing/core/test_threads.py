import sys
import threading
import time

import pytest

from vertebra_fracture.core import (
    import_in_background,
    imports,
    limit_threads,
    map_in_threads,
    run_in_parallel,
    threads,
)


@pytest.fixture(autouse=True)
def simulate_four_cores(monkeypatch):
    monkeypatch.setattr(threads, "get_core_count", lambda: 4)


def list_thread_ids(_=None):
    """Return the ID of this thread, and those that `map_in_threads` uses from it."""
    return threading.get_ident(), set(map_in_threads(lambda _: threading.get_ident(), range(8)))


def test_two_functions_run_at_the_same_time():
    barrier = threading.Barrier(2, timeout=30)
    assert set(run_in_parallel(barrier.wait, barrier.wait)) == {0, 1}


def test_neither_a_pool_nor_a_limited_thread_starts_threads():
    own_id, pool_ids = list_thread_ids()
    assert own_id not in pool_ids
    with limit_threads(1):
        limited = run_in_parallel(list_thread_ids, list_thread_ids)
    assert limited == ((own_id, {own_id}),) * 2
    assert all(nested_ids == {thread_id} for thread_id, nested_ids in map_in_threads(list_thread_ids, range(3)))


def test_a_module_is_imported_in_the_background_only_during_a_long_block(tmp_path, monkeypatch):
    (tmp_path / "background_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with import_in_background("background_module"):
        pass
    assert "background_module" not in sys.modules
    monkeypatch.setattr(imports, "_BACKGROUND_IMPORT_DELAY_S", 0)
    with import_in_background("background_module"):
        while "background_module" not in sys.modules:
            time.sleep(0.001)
    assert sys.modules.pop("background_module").__file__.startswith(str(tmp_path))
