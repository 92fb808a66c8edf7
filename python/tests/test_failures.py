import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from conftest import DB, counts, finish, rows, start

import alluvion

# It gives all but one of the stored rows, which would be a small enough delete to pass the guard.
STALLS = """
    import time
    def records():
        yield from ({"id": id, "text": "new" * 1000} for id in range(999))
        print("stalled", flush=True)
        time.sleep(600)
    try:
        alluvion.sync(records(), "warehouse.duckdb", table="t", key="id")
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.fixture
def is_untouched():
    alluvion.sync(({"id": id, "text": "old"} for id in range(1000)), DB, table="t", key="id")
    return lambda: rows("select text, _sync_deleted, count(*) from t group by all") == [("old", False, 1000)]


@pytest.mark.parametrize("failure", [BrokenPipeError("hunter2"), SystemExit(0)])
def test_an_exception_of_the_data_is_raised_again_and_changes_nothing(is_untouched, failure):
    def records():
        yield from ({"id": id, "text": "new" * 1000} for id in range(999))
        raise failure

    with pytest.raises(type(failure)) as caught:
        alluvion.sync(records(), DB, table="t", key="id")
    assert caught.value is failure and is_untouched()
    jobs = subprocess.check_output(["alluvion", "jobs", DB, "--json"], text=True)
    assert "hunter2" not in jobs and jobs.count('"job_id"') == 2 and '"running"' not in jobs


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["notebook", "terminal"])
def test_ctrl_c_stops_the_load(is_untouched, send):
    def default_signals():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    caller = start(STALLS, process_group=0, preexec_fn=default_signals)
    assert caller.stdout.readline() == "stalled\n"
    send(caller.pid, signal.SIGINT)
    assert finish(caller) == "interrupted\n" and is_untouched()
    assert rows("select count(*) from _alluvion.jobs where finished_at is not null") == [(2,)]


def test_a_killed_caller_deletes_nothing_and_leaves_no_run_behind(is_untouched):
    caller = start(STALLS)
    assert caller.stdout.readline() == "stalled\n"
    caller.kill()
    finish(caller, -signal.SIGKILL)
    assert is_untouched()


def test_an_endless_generator_ends_with_the_load():
    with pytest.raises(alluvion.Error, match="row 1"):
        alluvion.sync(iter(lambda: {"id": None}, None), DB, table="t", key="id")


def test_a_process_that_the_data_has_forked_does_not_hold_up_the_load():
    pools = []

    def records():
        pools.append(multiprocessing.get_context("fork").Pool(1))
        yield from ({"id": id} for id in pools[0].map(abs, [-1]))

    assert counts(alluvion.sync(records(), DB, table="t")) == [(1, 0, 0)]
    pools[0].terminate()


def test_an_error_has_a_class_a_message_and_a_hint():
    with pytest.raises(alluvion.Error) as caught:
        alluvion.sync([{"id": 1}], DB, table="t", mdoe="merge")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.class_, error.message, error.hint) == ("config", "unknown key `mdoe`", "did you mean `mode`?")
    with pytest.raises(alluvion.Error, match="there is no database"):
        alluvion.query(DB, "select 1")


def test_an_error_tells_of_the_tables_that_were_loaded(folder):
    (folder / "in").mkdir()
    for name, text in ("a", '{"id": 1}\n'), ("b", "{broken\n"), ("c", "{broken too\n"):
        (folder / f"in/{name}.jsonl").write_text(text)
    with pytest.raises(alluvion.Error, match=r"(?s)b\.jsonl line 1.*c\.jsonl line 1") as caught:
        alluvion.sync("in", DB)
    assert [table.status for table in caught.value.jobs[0].tables] == ["succeeded", "failed", "failed"]


def test_no_secret_is_in_a_command_line_or_a_result(postgres):
    password = urlsplit(postgres).password

    def records():
        everyone = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines()
        own = "\n".join(line for line in everyone if line.startswith(sys.prefix))
        assert "alluvion call" in own and "_relay.py" in own and "hunter2" not in own and password not in own
        yield {"id": 1, "email": "a@example.com"}

    job = alluvion.sync(records, postgres, table="secret", columns={"email": {"mask": "hmac"}}, mask_key="hunter2")
    assert "hunter2" not in repr(job) and password not in repr(job)
