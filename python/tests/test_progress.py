import os
import pty

from conftest import finish, start
from jupyter_client.manager import run_kernel

LOAD = 'alluvion.sync([{"id": 1}], "warehouse.duckdb", table="t")'


def test_a_terminal_gets_one_line_that_goes_away():
    screen, terminal = pty.openpty()
    finish(start(LOAD, stderr=terminal))
    shown = os.read(screen, 1 << 16).decode()
    assert "t: reading, 1 row" in shown and "main.t: committing" in shown
    assert "\n" not in shown and shown.endswith("\r\x1b[K")


def test_a_pipe_gets_nothing():
    assert start(LOAD).communicate() == ("", "")


def test_a_notebook_gets_a_display_that_is_updated():
    messages = []
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(f"import alluvion; {LOAD}", output_hook=messages.append, timeout=120)
    shown = [each["content"]["data"]["text/plain"] for each in messages if each["msg_type"] == "update_display_data"]
    assert reply["content"]["status"] == "ok"
    assert shown[0] == "t: reading, 1 row" and "main.t: committing" in str(shown) and shown[-1] == ""
