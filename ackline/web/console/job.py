"""A job's page: why it waits, its relatives, what it used, its logs and its result."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ackline.admin import contests, dead_letters, failed_jobs, job_types, records, resources, runs, waits
from ackline.admin.dead_letters import Selection
from ackline_core.errors import Conflict, NotFound, Unavailable
from ackline_core.record import FINISHED, Record, WholeGroup, now

from .. import charts
from ..backend import Backend, BackendDep
from ..pages import redirect, render
from ..paths import segment
from . import fields
from .new_job import has_form
from .reruns import count_follow_ups
from .waits import reasons

router = APIRouter()

Run = Annotated[int | None, Query(ge=1, lt=2**32)]

_SHOWN_RELATIVES = 20
# A cancelled job's last logs, and the failures of a job's dependants, come a moment after its end.
_SETTLES_IN = timedelta(seconds=5)
_QUALITIES = ("good", "poor", "unusable")


@router.get("/jobs/{id:text}")
def job(
    backend: BackendDep,
    request: Request,
    id: str,
    channel: Annotated[int | None, Query(ge=0)] = None,
    private: bool = False,
    run: Run = None,
) -> Response:
    """With `run`, show the job as that run left it."""
    # Ackline's ids are in lower case, but other publishers' need not be, so the id as it was typed comes first.
    if id != id.lower() and records.find(backend.db, [id, id.lower()]).keys() == {id.lower()}:
        return redirect(f"/jobs/{segment(id.lower())}?{request.query_params}".removesuffix("?"))
    details = runs.details(backend.db, id, run)
    record, is_newest = details.job, details.job.run == details.newest_run
    has_failed = is_newest and record.status == "failed"
    letters = dead_letters.find(backend.db, Selection([id]), whole=True) if has_failed else []
    schema, states = job_types.schemas(backend.db).get(record.type), job_types.states(backend.db)
    state, needs = states[record.type], waits.needs(backend.db, record)
    return render(
        request,
        "job.html",
        **details._asdict(),
        run=None if is_newest else record.run,
        unfinished=record.status not in FINISHED,
        may_change=_may_change(record),
        reasons=reasons(backend, record, state, needs),
        **backend.marks(states),
        letter=letters[0] if letters else None,
        error=record.error and fields.name_fields(record.error.message, schema or {}),
        limits=resources.limits_of(record, state.options),
        has_form=schema is not None and has_form(record.type),
        is_in_contest=bool(record.group and contests.exists(backend.db, record.group)),
        private=private,
        **_relatives(backend, record, needs),
        **(_success(backend, record, channel, private) if record.status == "success" else {}),
    )


@router.get("/jobs/{id:text}/outputs/{name:text}")
def download(backend: BackendDep, id: str, name: str, private: bool = False, run: Run = None) -> Response:
    """Sign the link at the click, so that it works however long its page has been open."""
    if not (found := backend.links(id, private, run).get(name)):
        raise NotFound(f"job {id} has no output {name[:200]}.")
    return redirect(found.url)


@router.post("/jobs/{id:text}/cancel")
def cancel(backend: BackendDep, id: str) -> Response:
    page, status = f"/jobs/{segment(id)}", backend.jobs.cancel(id).status
    if status != "cancelled":
        return redirect(page, "Nothing was done: the job had already ended.", bad=True)
    return redirect(page, "The job is cancelled.")


def _may_change(record: Record) -> bool:
    if record.status in ("failed", "cancelled") and record.finished_at:
        return now() - record.finished_at < _SETTLES_IN
    return record.status not in FINISHED


def _relatives(backend: Backend, record: Record, needs: waits.Needs) -> dict[str, Any]:
    has_ever_failed = record.run > 1 or record.status in ("failed", "cancelled")
    dependants = failed_jobs.dependants(backend.db, [record.id]) if has_ever_failed else []
    return {
        "whole_group": record.depends_on if isinstance(record.depends_on, WholeGroup) else None,
        "needs": needs,
        "needed_jobs": _first(backend, needs.ids),
        "dependants": dependants,
        "dependant_jobs": _first(backend, [job.id for job in dependants]),
        "follow_ups": records.page(backend.db, {"parent": record.id}, _SHOWN_RELATIVES),
        # Only a run that succeeds makes follow-ups, so with any other end they are those of an earlier run.
        "has_earlier_follow_ups": record.run > 1 and count_follow_ups(backend, record.id) > 0,
    }


def _first(backend: Backend, ids: list[str]) -> list[Record]:
    found = records.find(backend.db, shown := ids[:_SHOWN_RELATIVES])
    return [found[id] for id in shown if id in found]


def _success(backend: Backend, record: Record, channel: int | None, private: bool) -> dict[str, Any]:
    outputs = backend.jobs.outputs(record.id, run=record.run, private=True)
    context = {"outputs": outputs if private else record.outputs, "has_private": outputs != record.outputs}
    try:
        return context | _result(backend, record, channel, private)
    except (Conflict, NotFound, Unavailable) as error:  # Show the rest of the page without the result.
        return context | {"unreadable": str(error)}


def _result(backend: Backend, record: Record, channel: int | None, private: bool) -> dict[str, Any]:
    """Return the values for the templates. A result of another shape gets none, and shows as JSON."""
    result = backend.result(record.id, private and record.type == "score", record.run) or {}
    if record.type == "eeg" and "series" in result:
        return _recording(result, channel)
    if record.type == "eeg_room" and "people" in result:
        return {"room": result}
    if record.type == "score" and "scores" in result:
        return {"scores": result}
    return {}


def _recording(overview: Mapping[str, Any], channel: int | None) -> dict[str, Any]:
    """The oldest stored results have no session, and their channels have no quality."""
    channels = overview["channels"]
    if channel is None or channel >= len(channels):
        channel = max(range(len(channels)), key=lambda index: _clearness(channels[index]))
    labels = [
        one["label"].strip() or f"(no label, number {number})" for number, one in enumerate(channels, 1)
    ]
    qualities = [one.get("quality") for one in channels]
    session = overview.get("session")
    return {
        "eeg": overview,
        "session": session,
        "session_chart": session and charts.shares_over_time(overview),
        "labels": labels,
        "by_quality": {
            quality: [label for label, own in zip(labels, qualities, strict=True) if own == quality]
            for quality in _QUALITIES
        },
        "channel": channel,
        "over_time": charts.power_over_time(overview, channel),
        "spectrum": charts.spectrum(overview, channel),
    }


def _clearness(channel: Mapping[str, Any]) -> tuple[bool, int, float]:
    """A loose electrode has the most power in every band, so alpha's share counts, and not its power."""
    quality = _QUALITIES.index(channel.get("quality", "good"))
    return channel.get("in_session", True), -quality, channel["usable"] * (channel["relative"]["alpha"] or 0)
