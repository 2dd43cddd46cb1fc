"""Checking a job's parameters against the JSON Schema of its type."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from referencing import Registry

from ackline_core.errors import InvalidJob
from ackline_core.messages import JobMessage
from ackline_core.param_names import Renamer


class Schemas:
    def __init__(self, schemas: Mapping[str, dict[str, Any]]) -> None:
        # The registry is empty, so that a schema's `$ref` never fetches anything.
        self._validators = {
            name: Draft202012Validator(schema, registry=Registry()) for name, schema in schemas.items()
        }
        self._renamers = {name: Renamer(schema) for name, schema in schemas.items()}

    def problem(self, job: JobMessage) -> InvalidJob | None:
        if job.type not in self._validators:
            return InvalidJob(
                f"unknown job type {job.type}; the known ones are {', '.join(self._validators)}. "
                "Register a new one with `ackline init --import MODULE`.",
                "type",
            )
        mismatch: ValidationError | None = None
        params = self._renamers[job.type].rename(job.params)
        with suppress(re.error):  # Only pydantic can read this pattern, so the worker checks it.
            mismatch = best_match(self._validators[job.type].iter_errors(params))
        if mismatch is None:
            return None
        field = ".".join(map(str, ["params", *mismatch.absolute_path]))
        message = (
            mismatch.message if len(mismatch.message) < 600 else f"it breaks the rule {mismatch.validator}"
        )
        return InvalidJob(f"{field} is wrong for job type {job.type}: {message}.", field)
