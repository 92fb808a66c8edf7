"""These tests run on an installed wheel. `scripts/test python` makes one, and starts a Postgres server for them."""

import os
import subprocess
import sys
import textwrap

import pytest

import alluvion

DB = "warehouse.duckdb"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def postgres():
    return os.environ["ALLUVION_TEST_POSTGRES"]


def rows(sql, destination=DB):
    return [tuple(row.values()) for row in alluvion.query(destination, sql)]


def types(table):
    columns = rows(f"select column_name, column_type from (describe {table})")
    return {name: kind for name, kind in columns if not name.startswith("_sync")}


def counts(job):
    return [(table.inserted, table.updated, table.deleted) for table in job.tables]


def start(code, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-c", "import alluvion\n" + textwrap.dedent(code)], **options)


def finish(process, code=0):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == code, errors
    return output
