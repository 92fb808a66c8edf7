"""Runs a project every hour in four shards, on Airflow 3. The workers need the package `alluvion` and the project."""

import os
from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, task

import alluvion

PROJECT = os.environ.get("ALLUVION_PROJECT", "/project")
SHARDS = 4


def load(shard: str) -> dict[str, int]:
    """A failure raises an exception, and so fails the task. The result is how many rows of each table have changed."""
    tables = [table for job in alluvion.run(PROJECT, shard=shard) for table in job.tables]
    return {f"{table.schema}.{table.table}": table.inserted + table.updated + table.deleted for table in tables}


with DAG("alluvion", schedule="@hourly", start_date=datetime(2026, 1, 1, tzinfo=UTC), catchup=False, max_active_runs=1):
    task(load, retries=3, retry_delay=timedelta(minutes=1), multiple_outputs=False).expand(
        shard=[f"{index}/{SHARDS}" for index in range(SHARDS)]
    )
