import json
import logging
import os
import subprocess
import sys
import typing
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import DB, counts, rows

import alluvion

CHECKOUT = Path(__file__).parents[2]


def blocks(page, kind):
    return [part.partition("```")[0] for part in (CHECKOUT / page).read_text().split(f"```{kind}\n")[1:]]


def test_the_wheel_puts_both_commands_on_the_path(folder):
    (folder / "examples").symlink_to(CHECKOUT / "examples")
    script = blocks("README.md", "sh")[0].replace("scripts/alluvion", "alluvion")
    assert "main.orders__items" in subprocess.check_output(["sh", "-ec", script], text=True)
    assert json.loads(subprocess.check_output(["target-alluvion", "--about"]))["name"] == "target-alluvion"


def test_the_program_looks_for_libraries_only_beside_itself():
    program = Path(alluvion.__file__).parent / "bin/alluvion"
    patchelf = CHECKOUT / "target/tools/wheel/bin/patchelf"
    assert subprocess.check_output([patchelf, "--print-rpath", program], text=True).strip() == "$ORIGIN"


def test_the_package_imports_only_the_standard_library():
    code = "import sys; before = set(sys.modules); import alluvion; print(*set(sys.modules) - before)"
    imported = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert imported - sys.stdlib_module_names == {"alluvion", "_alluvion_launcher"}


def test_the_manuals_examples_run(folder):
    subprocess.run(["alluvion", "init"], check=True)
    scope = {}
    for block in blocks("README.md", "python") + blocks("docs/reference/python.md", "python"):
        exec(block, scope)
    assert rows("select count(*) from events") == [(2,)]


def test_the_recipe_works_as_written(folder):
    exec("".join(blocks("docs/recipes/python.md", "python")), {})
    assert alluvion.query("app.duckdb", "select count(*) as n from tickets") == [{"n": 3}]


def test_every_table_key_is_a_typed_keyword():
    keys = json.loads(subprocess.check_output(["alluvion", "config-schema"]))["definitions"]["table"]["properties"]
    hints = typing.get_type_hints(alluvion.TableKeys)
    assert list(hints) == list(keys)
    for key, hint in hints.items():
        literals = [part for part in typing.get_args(hint) if typing.get_origin(part) is typing.Literal]
        assert all(json.dumps(word) in json.dumps(keys[key]) for part in literals for word in typing.get_args(part))


def test_a_project_runs_and_is_verified(folder):
    (folder / "p").mkdir()
    (folder / "p/.env").write_text("OUT=out.duckdb")
    (folder / "p/alluvion.yml").write_text(
        "defaults: {destination: '${OUT}', key: id}\nsyncs: {shop: {source: a.csv}, other: {source: b.csv}}"
    )
    (folder / "p/a.csv").write_text("id,v\n1,x\n")
    (job,) = alluvion.run("p/alluvion.yml", syncs=["shop"])
    assert (job.sync, counts(job), job.started_at <= job.finished_at) == ("shop", [(1, 0, 0)], True)
    assert alluvion.verify("p", syncs="shop")
    with pytest.raises(alluvion.Error, match="the list of syncs is empty"):
        alluvion.run("p", syncs=[])

    (folder / "p/a.csv").write_text("id,v\n1,y\n")
    result = alluvion.verify("p", syncs="shop")
    assert not result and result.tables[0].differences[0]["key"] == {"id": "1"}
    assert alluvion.verify(folder / "p", syncs="shop", repair=True).tables[0].repaired == 1


def test_a_file_is_the_same_sync_as_on_the_command_line(folder, caplog):
    (folder / "-a.csv").write_text("id;v\n1;${HOME}\n;b\n")
    subprocess.run(["alluvion", "sync", "--key=id", "--on-error=reject", "--", "-a.csv", DB], check=True)
    source = {"type": "file", "path": Path("-a.csv"), "delimiter": ";"}
    with caplog.at_level(logging.WARNING, "alluvion"):
        job = alluvion.sync(source, {"type": "duckdb", "path": DB}, key=["id"], on_error="reject", dry_run=True)
    assert (job.tables[0].unchanged, job.tables[0].rejected) == (1, 1) and "rejected 1 of 2" in caplog.text


def test_a_query_keeps_repeated_names_and_what_python_cannot_hold(postgres):
    result = alluvion.query(postgres, "select 1 a, 2::float8 a, 'infinity'::date b, array[1] c, null::int d")
    assert result == [{"a": 1, "a_1": 2.0, "b": "infinity", "c": [1], "d": None}]
    assert alluvion.query(postgres, "select 1 where false") == []
    exact = "0.12345678901234567890"
    assert rows(f"select '[0.1, {exact}]'::jsonb", postgres) == [([0.1, Decimal(exact)],)]


def test_the_airflow_example_loads_a_project(folder, postgres):
    (folder / "in").mkdir()
    for name in "abc":
        (folder / f"in/{name}.csv").write_text("id\n1\n")
    (folder / "alluvion.yml").write_text(f"syncs: {{s: {{source: in, destination: '{postgres}', schema: dag}}}}")
    settings = {
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "examples/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "ALLUVION_PROJECT": str(folder),
        "PYTHONPATH": str(Path(alluvion.__file__).parents[1]),
    }
    for command in ["db", "migrate"], ["dags", "test", "alluvion"]:
        subprocess.run([CHECKOUT / "target/tools/airflow/bin/airflow", *command], env=os.environ | settings, check=True)
    assert rows("select a.id + b.id + c.id from dag.a, dag.b, dag.c", postgres) == [(3,)]
