"""Reading a group's scored submissions, for its leaderboard."""

import json
from typing import NamedTuple

from ackline_core.outputs import PRIVATE_SCORES
from ackline_core.store.database import Database

_NAMING = ("truth", "truth_bucket", "id", "target", "positive")


class Submission(NamedTuple):
    id: str
    owner: str | None
    params: dict[str, str | None]  # These are the parameters that name the truth and say how to read it.
    scores: dict[str, float | None]
    basis: dict[str, str | None] | None  # This is what those came to. Older jobs did not store it.
    private_key: str | None


def scored(db: Database, group: str) -> list[Submission]:
    """The latest success of each of the group's score jobs, the earliest submit first.

    The summary is parsed here, because MySQL's JSON parser may change a number's last digit.
    """

    def of_success(column: str) -> str:
        return f"IF(job.status = 'success', job.{column}, kept.{column})"

    naming = ", ".join(f"job.params->'$.{name}'" for name in _NAMING)
    private_key = f"""JSON_EXTRACT({of_success("outputs")}, '$."{PRIVATE_SCORES}".key')"""
    found = db.rows(
        f"SELECT CONCAT('[', CAST(JSON_ARRAY(job.id, job.owner, {private_key}, {naming}) AS BINARY), ',',"
        f" CAST({of_success('summary')} AS BINARY), ',', CAST(COALESCE({of_success('basis')}, 'null') AS BINARY), ']')"
        " FROM ackline_jobs AS job FORCE INDEX (by_group) LEFT JOIN ackline_runs AS kept"
        " ON job.status <> 'success' AND kept.job_id = job.id AND kept.run ="
        " (SELECT MAX(run) FROM ackline_runs WHERE job_id = job.id AND status = 'success')"
        f" WHERE job.`group` = %s AND job.type = 'score' AND {of_success('summary')} IS NOT NULL"
        " ORDER BY job.created_at, job.id",
        group,
    )
    documents = json.loads(b"[%s]" % b",".join(document for (document,) in found))
    return [
        Submission(id, owner, dict(zip(_NAMING, named, strict=True)), summary.get("scores", {}), basis, key)
        for (id, owner, key, *named), summary, basis in documents
    ]
