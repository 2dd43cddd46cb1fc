"""The form that submits a job of any type. Files go through this server, so the browser needs no access to S3."""

import hashlib
import json
import os
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import FormData, UploadFile

from ackline.admin import job_types
from ackline_core.errors import InvalidJob, NotFound
from ackline_core.job_spec import JobSpec
from ackline_core.record import WEBHOOK_TYPE

from ..backend import Backend, BackendDep
from ..pages import redirect, render
from ..paths import segment
from ..problems import HttpProblem
from ..unknown_fields import OwnForm, refuse_unknown
from . import copies
from .fields import ALL_PARAMS, Field, Schema, fields_of, files_in, name_fields, text_of, typed_in
from .rooms import RECORDING_TYPE, ROOM_TYPE, room_of, submit_room

router = APIRouter()

_OWN_INPUTS = ("type", "once", "owner", "group", "priority", *copies.INPUTS)  # These are no parameters.


def has_form(job_type: str) -> bool:
    """Rooms and webhooks are made from other jobs."""
    return job_type not in (ROOM_TYPE, WEBHOOK_TYPE)


@router.get("/new")
def new_job_page(
    backend: BackendDep,
    request: Request,
    type: str = RECORDING_TYPE,
    like: Annotated[str, Query(description="A job whose values fill the form.")] = "",
) -> Response:
    model, schemas = backend.jobs.get(like) if like else None, job_types.schemas(backend.db)
    type = model.type if model else type
    schema = _schema(schemas, type)
    fields = fields_of(schema)
    values = copies.values_of(model, schema) if model else {}
    return render(
        request,
        "new.html",
        type=type,
        types=list(filter(has_form, schemas)),
        fields=[(field, field.texts(values.get(field.param, field.default))) for field in fields],
        text_of=text_of,
        model=model,
        offers=copies.offers(backend, model) if model else {},
        remarks=copies.remarks(backend, model, schema, fields) if model else [],
        makes_rooms=type == RECORDING_TYPE and ROOM_TYPE in schemas,
        once=os.urandom(16).hex(),
        max_bytes=backend.max_upload_bytes,
    )


@router.post("/new")
def new_job(backend: BackendDep, form: OwnForm) -> Response:
    job_type = typed_in(form, "type") or RECORDING_TYPE
    schema = _schema(job_types.schemas(backend.db), job_type)
    fields, recordings = fields_of(schema), files_in(form, "file")
    refuse_unknown(form, [*_OWN_INPUTS, *(name for field in fields for name in field.inputs)])
    try:
        kept = copies.kept_params(backend, form, schema, fields)
        options = {name: typed_in(form, name) or None for name in ("owner", "group", "priority")}
        options |= copies.kept_options(backend, form)
        if job_type == RECORDING_TYPE and (
            len(recordings) > 1 or (recordings and room_of(backend, typed_in(form, "group")))
        ):
            shared = [field for field in fields if field.param not in ("key", "bucket")]
            params = _params(backend, form, shared, kept)
            return _submit_room(backend, form, params, options, recordings)
        params = _params(backend, form, fields, kept)
        record = backend.submit(job_type, params, idempotency_key=_once(form, params, options), **options)
    except InvalidJob as error:
        raise InvalidJob(name_fields(str(error), schema), error.field) from None
    return redirect(f"/jobs/{record.id}")


def _submit_room(
    backend: Backend, form: FormData, params: dict[str, Any], options: dict[str, Any], files: list[UploadFile]
) -> Response:
    """Submit a job for each recording, and one that draws the room once they have ended."""
    group = options["group"] or f"room-{(typed_in(form, 'once') or os.urandom(4).hex())[:8]}"
    options, specs = options | {"group": group}, []
    params = {name: value for name, value in params.items() if name != "bucket"}
    for number, file in enumerate(files):
        owner = options["owner"] or PurePath(file.filename or "").stem[:191]
        own = params | {"key": _store(backend, file, "file", owner)}
        specs.append(JobSpec(own, owner=owner, idempotency_key=_once(form, number, own, options)))
    jobs = backend.jobs.submit_many(RECORDING_TYPE, specs, **options)
    key = _once(form, [job.id for job in jobs])
    submit_room(
        backend, group, jobs, typed_owner=options["owner"], priority=options["priority"], idempotency_key=key
    )
    return redirect(f"/groups/{segment(group)}")


def _params(backend: Backend, form: FormData, fields: list[Field], kept: dict[str, Any]) -> dict[str, Any]:
    """Read every field before any file is stored, so that a slip costs no upload to S3."""
    params, files = dict(kept), {}
    for field in fields:
        value = field.read_from(form)
        if field.kind == "file" and (uploads := files_in(form, field.upload_name)):
            if len(uploads) > 1:
                raise InvalidJob(f"“{field.label}” takes one file.", field.upload_name)
            files[field] = uploads[0]
        elif field.param in kept:
            continue
        elif value is not None and value != field.default:
            params[field.param] = value
        elif field.required and field.kind == "file":
            raise InvalidJob(f"“{field.label}” is missing: choose a file.", field.upload_name)
        elif field.required:
            what = "choose at least one" if field.kind == "choices" else "fill it in"
            raise InvalidJob(f"“{field.label}” is missing: {what}.", field.param)
    if fields == [ALL_PARAMS] and not isinstance(params := params.get(ALL_PARAMS.param, {}), dict):
        raise InvalidJob(f"“{ALL_PARAMS.label}” must be a JSON object.")
    for field in files:  # A new file goes to our own bucket, wherever the one that it replaces was.
        params.pop("bucket" if field.param == "key" else f"{field.param}_bucket", None)
    owner = typed_in(form, "owner")
    return params | {
        field.param: _store(backend, file, field.upload_name, owner) for field, file in files.items()
    }


def _store(backend: Backend, file: UploadFile, field: str, owner: str) -> str:
    """The same file gets the same key, so a form that is sent twice has the same parameters."""
    if (file.size or 0) > backend.max_upload_bytes:
        raise HttpProblem(
            413, f"{field} is over the limit of {backend.settings.max_upload_mib:,} MiB.", field
        )
    return backend.jobs.upload(file.file, file.filename, owner=owner)


def _once(form: FormData, *content: Any) -> str | None:
    """An idempotency key, by which one copy of the form makes one job of the same content."""
    if not (once := typed_in(form, "once")):
        return None
    return hashlib.sha256(json.dumps([once, *content], default=str).encode()).hexdigest()


def _schema(schemas: dict[str, dict[str, Any]], job_type: str) -> Schema:
    if job_type not in schemas or not has_form(job_type):
        raise NotFound(f"there is no form for the job type {job_type[:80]}.")
    return schemas[job_type]
