"""The list of contests, and a contest's page: its rules, its ranking, a rescoring's progress, and entering it."""

import hashlib
import json
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile

from ackline.admin import contests, job_types
from ackline_core.contests import Contest, Quota
from ackline_core.errors import InvalidJob
from ackline_core.record import now

from ..backend import Backend, BackendDep
from ..pages import redirect, render
from ..paths import segment
from ..unknown_fields import OwnForm, refuse_unknown
from .fields import ALL_PARAMS, Field, fields_of, files_in, typed_in
from .ranking import Asked, ranking_of, refresh_ms

router = APIRouter()

_SHOWN_JOBS = 10
_LEAST_REFRESH_MS = 2000
_ANY_FILE = Field("key", "file", "Key")


@router.get("/contests")
def list_contests(backend: BackendDep, request: Request) -> Response:
    return render(request, "contests.html", contests=contests.headlines(backend.db))


@router.get("/contests/{name:text}")
def contest_page(backend: BackendDep, request: Request, name: str, asked: Asked) -> Response:
    # The group is counted first, so that a new entry is never taken for a stray.
    in_group = backend.jobs.group(name).total
    contest = backend.jobs.contest(name)
    files, others = _entrys_fields(backend, contest)
    return render(
        request,
        "contest.html",
        contest=contest,
        strays=max(0, in_group - contest.entries),
        quota=contest.quota and Quota.parse(contest.quota),
        ranking=ranking_of(backend, name, asked),
        every_ms=max(_LEAST_REFRESH_MS, refresh_ms(contest.entries)),
        files=files,
        others=others,
        max_bytes=backend.max_upload_bytes,
        jobs=backend.jobs.list(group=name, limit=_SHOWN_JOBS),
        **backend.marks(),
    )


@router.post("/contests/{name:text}/entries")
def enter(backend: BackendDep, name: str, form: OwnForm) -> Response:
    """The same entry of the same owner is made once, so a form that is sent again uses no more of the quota."""
    files, others = _entrys_fields(backend, backend.jobs.contest(name))
    refuse_unknown(
        form, ["owner", *(field.upload_name for field in files), *[ALL_PARAMS.name] * bool(others)]
    )
    if not (owner := typed_in(form, "owner")):
        raise InvalidJob("“Owner” is missing: fill it in.", "owner")
    params = _typed(form)
    uploads = {field: _upload(form, field) for field in files}  # All is read before any file is stored.
    for field, upload in uploads.items():
        if upload:
            params[field.param] = backend.jobs.upload(upload.file, upload.filename, owner=owner)
    began, once = now(), hashlib.sha256(json.dumps(params, sort_keys=True).encode()).hexdigest()
    entry = backend.jobs.enter(name, params, owner=owner, idempotency_key=once)
    notice = "This was entered before, so no second entry was made." if entry.created_at < began else ""
    return redirect(f"/jobs/{segment(entry.id)}", notice)


def _entrys_fields(backend: Backend, contest: Contest) -> tuple[list[Field], list[Field]]:
    """The files that an entry gives, and its other parameters, which are typed as one JSON object."""
    fields = fields_of(job_types.schemas(backend.db).get(contest.type, {}))
    if fields == [ALL_PARAMS]:
        return [_ANY_FILE], fields
    own = [field for field in fields if field.param not in contest.params]
    others = [field for field in own if field.kind != "file" and contest.type != "score"]
    return [field for field in own if field.kind == "file"], others


def _typed(form: FormData) -> dict[str, Any]:
    params = ALL_PARAMS.read([typed_in(form, ALL_PARAMS.name)])
    if not isinstance(params, dict | None):
        raise InvalidJob(f"“{ALL_PARAMS.label}” must be a JSON object.", ALL_PARAMS.name)
    return params or {}


def _upload(form: FormData, field: Field) -> UploadFile | None:
    given = files_in(form, field.upload_name)
    if len(given) > 1 or (field.required and not given):
        raise InvalidJob("choose one file for the entry.", field.upload_name)
    return given[0] if given else None
