"""The files that `submit` is given: they are checked, uploaded, and turned into parameters."""

import os
import re
from typing import TYPE_CHECKING

import typer

from ackline.cli.common import database, printable
from ackline_core.errors import AcklineError

if TYPE_CHECKING:
    from ackline.publisher.client import Publisher
    from ackline_core.job_spec import JobSpec


def check_file(name: str) -> None:
    if name.startswith("s3://"):
        if not re.match(r"s3://[^/]+/.", name):
            raise typer.BadParameter(f"{printable(name)} should look like s3://bucket/key")
    elif not os.path.isfile(name):
        raise AcklineError(f"{name} is {'not a file' if os.path.exists(name) else 'missing: no such file'}.")


def check_before_uploading(type: str, spec: "JobSpec") -> None:
    """Refuse an invalid job now, so that it costs no upload and leaves nobody's recording in the bucket."""
    from ackline.publisher.admission import Admission
    from ackline.publisher.submission import Reads
    from ackline_core.settings import Settings

    with database(timeout_s=5) as db:
        job = Admission(db, Settings.load()).new_job(type, spec)
        db.call(lambda session: Reads(session).check_dependencies([job]))


def input_params(publisher: "Publisher", name: str, key_param: str, bucket_param: str) -> dict[str, str]:
    """Return the parameters that point a job at a file, which is uploaded first if it is local."""
    if not name.startswith("s3://"):
        return {key_param: publisher.upload(name)}
    bucket, _, key = name.removeprefix("s3://").partition("/")
    return {key_param: key, bucket_param: bucket}
