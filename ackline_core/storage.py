"""S3: inputs, outputs and presigned links."""

import io
import os
import shutil
import ssl
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from ackline_core import named_files
from ackline_core.batches import batched
from ackline_core.errors import Conflict, NotFound, Rejected, Unavailable
from ackline_core.s3_client import is_aws, make_client
from ackline_core.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_BYTES = "application/octet-stream"
_NAME_BYTES = 200  # File systems allow 255, and some stores keep an object in a file of its name.
_ONE_PUT_BYTES = 64 * 2**20
_LARGEST_PUT_BYTES = 5 * 2**30
_DELETED_AT_ONCE = 250
_THREADS = 8
_PAGE = 1000
_WORTH_A_PAGE = 20  # A full page of a listing costs about as much as this many short ones.
_BAD_NAME_CODES = (
    "KeyTooLongError",
    "InvalidObjectName",
    "XMinioInvalidObjectName",
    "XMinioInvalidResourceName",
)
_BUSY_CODES = (
    *("", "500", "502", "503", "504", "InternalError", "ServiceUnavailable", "SlowDown"),
    *("SlowDownRead", "SlowDownWrite", "XMinioServerNotInitialized"),
)


class StorageError(Unavailable):
    """S3 did not do what was asked. `code` is its own word for why, if it answered."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code

    @property
    def may_pass(self) -> bool:
        """Whether S3 is away or busy. Otherwise it has refused, and will refuse again."""
        return self.code in _BUSY_CODES


class TransferInterrupted(StorageError):
    """A download or an upload was cut, or stalled for longer than the timeout."""


class Storage:
    """boto3 is imported on first use, so jobs and backends that never touch S3 do not pay for it."""

    def __init__(self, settings: Settings, timeout_s: float = 15) -> None:
        self._settings = settings
        self._timeout_s = timeout_s
        self._clients: dict[int, S3Client] = {}

    @property
    def bucket(self) -> str:
        return self._settings.require("s3_bucket")

    @property
    def client(self) -> "S3Client":
        pid = os.getpid()  # a fork must not use its parent's connections
        if pid not in self._clients:
            self._clients[pid] = make_client(self._settings, self._timeout_s)
        return self._clients[pid]

    def output_prefix(self, job_id: str) -> str:
        return self._prefix("outputs", job_id)

    def checkpoint_prefix(self, job_id: str) -> str:
        return self._prefix("checkpoints", job_id)

    def pin_prefix(self, job_id: str) -> str:
        return self._prefix("pins", job_id)

    def _prefix(self, folder: str, job_id: str) -> str:
        # Another producer's id may hold anything, and must stay one part of the key.
        return f"{self._settings.namespace}/{folder}/{quote(job_id, safe='').replace('.', '%2E')}/"

    @property
    def upload_prefix(self) -> str:
        return f"{self._settings.namespace}/uploads/"

    def upload_key(self, unique: str, name: str) -> str:
        return f"{self.upload_prefix}{unique}/{safe_name(name)}"

    def is_form(self, key: str) -> bool:
        return key.startswith(named_files.forms_prefix(self._settings.namespace))

    def forms_in(self, params: Any) -> list[str]:
        return named_files.keys_in(params, named_files.forms_prefix(self._settings.namespace))

    def probe(self) -> None:
        """Raise StorageError unless our own bucket answers."""
        with self.errors():
            self.client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self._settings.namespace}/", MaxKeys=1)

    def make_bucket(self) -> None:
        try:
            self.probe()
        except StorageError as error:
            if error.code != "NoSuchBucket":
                raise
            region = self.client.meta.region_name
            on_aws = is_aws(self.client.meta.endpoint_url) and region not in ("us-east-1", "aws-global")
            where: Any = {"CreateBucketConfiguration": {"LocationConstraint": region}} if on_aws else {}
            with self.errors(ignore="BucketAlreadyOwnedByYou"):
                self.client.create_bucket(Bucket=self.bucket, **where)

    def check_readable(self, bucket: str) -> None:
        if bucket != self.bucket and bucket not in self._settings.s3_read_buckets:
            raise Rejected(f"jobs may not read the bucket {bucket}; ACKLINE_S3_READ_BUCKETS does not list it")

    def download(
        self,
        key: str,
        path: Path,
        *,
        bucket: str | None = None,
        max_bytes: int | None = None,
        check: Callable[[str, str], None] | None = None,
    ) -> None:
        """Raises Rejected where the fault lies with whoever named the object. `check` gets its key and ETag."""
        bucket = bucket or self.bucket
        self.check_readable(bucket)
        if not key:
            raise Rejected("the object's key is empty")
        try:
            with self.errors():
                found = self.client.get_object(Bucket=bucket, Key=key)
            # `with found["Body"]` would yield the raw stream, which skips botocore's check of the length.
            with self._transfer(), closing(found["Body"]) as body:
                if max_bytes is not None and (size := found["ContentLength"]) > max_bytes:
                    raise Rejected(f"{key} has {size:,} bytes, over the limit of {max_bytes:,}")
                if check and bucket == self.bucket:
                    check(key, found["ETag"])
                with path.open("wb") as file:
                    shutil.copyfileobj(body, file, 2**20)
        except TransferInterrupted:
            path.unlink(missing_ok=True)
            raise
        except StorageError as error:
            their_bucket = error.code == "NoSuchBucket" and bucket != self.bucket
            if error.code == "NoSuchKey" or error.code in _BAD_NAME_CODES or their_bucket:
                raise Rejected(f"the file is missing: s3://{bucket}/{key} does not exist") from None
            raise

    def exists(self, key: str) -> bool:
        with self.errors():
            found = self.client.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
        return any(one["Key"] == key for one in found.get("Contents", []))

    def etag(self, key: str, bucket: str | None = None) -> str | None:
        """Return None if there is no such object."""
        with self.errors(ignore="404"):
            return self.client.head_object(Bucket=bucket or self.bucket, Key=key)["ETag"]
        return None

    def copy(self, bucket: str, key: str, etag: str, to: str) -> None:
        """Have S3 copy an object into our bucket, if it still has this ETag."""
        with self.errors(ignore="PreconditionFailed"):
            source: Any = {"Bucket": bucket, "Key": key}
            self.client.copy_object(Bucket=self.bucket, Key=to, CopySource=source, CopySourceIfMatch=etag)
            return
        raise Conflict(f"{key} changed while it was being copied. Try again.")

    def first_text(self, key: str, text: str) -> str:
        """Return the text that is stored under the key. If there is none, this one is stored first."""
        try:
            return self.read(key).decode()
        except NotFound:
            self.upload_file(io.BytesIO(text.encode()), key)
            return text

    def read(self, key: str) -> bytes:
        with self.errors(ignore="NoSuchKey"):
            found = self.client.get_object(Bucket=self.bucket, Key=key)
            with self._transfer(), closing(found["Body"]) as body:
                return body.read()
        raise NotFound(f"the output {key} is no longer in S3.")

    def upload(self, path: Path, key: str, content_type: str = _BYTES, *, in_one_piece: bool = False) -> None:
        with path.open("rb") as file:
            self.upload_file(file, key, content_type, in_one_piece=in_one_piece)

    def upload_file(
        self, file: IO[bytes], key: str, content_type: str = _BYTES, *, in_one_piece: bool = False
    ) -> None:
        """A large file goes in parts, which can be repeated. One piece leaves nothing behind if we are killed."""
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        with self._transfer():
            if size <= (_LARGEST_PUT_BYTES if in_one_piece else _ONE_PUT_BYTES):
                self.client.put_object(Bucket=self.bucket, Key=key, Body=file, ContentType=content_type)
            else:
                from boto3.s3.transfer import TransferConfig

                # Threads would buffer parts past a job's memory limit.
                parts = TransferConfig(use_threads=False)
                self.client.upload_fileobj(
                    file, self.bucket, key, {"ContentType": content_type}, Config=parts
                )

    def presign_upload(self, key: str, max_bytes: int, seconds: int) -> dict[str, Any]:
        """A form's `url` and `fields`. A POST, because only its policy can hold a range of sizes."""
        with self.errors():
            sizes = [["content-length-range", 1, max_bytes]]
            return self.client.generate_presigned_post(self.bucket, key, Conditions=sizes, ExpiresIn=seconds)

    def presign_download(self, key: str, seconds: int) -> str:
        # An attachment, so that a browser never runs an output as a page.
        asked = {"Bucket": self.bucket, "Key": key, "ResponseContentDisposition": "attachment"}
        with self.errors():
            return self.client.generate_presigned_url("get_object", asked, ExpiresIn=seconds)

    def keys_under(self, prefix: str) -> list[str]:
        with self.errors():
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def keys_under_each(self, prefixes: Sequence[str]) -> dict[str, list[str]]:
        """List the folders of many jobs. Ids grow with time, so one listing often covers many of them."""
        found: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
        left = sorted(found)
        while len(left) >= _WORTH_A_PAGE:
            with self.errors():
                page = self.client.list_objects_v2(
                    Bucket=self.bucket,
                    Prefix=os.path.commonprefix(left),  # noqa: RUF071 (A prefix may end within an id.)
                    StartAfter=left[0].removesuffix("/"),
                    MaxKeys=_PAGE,
                )
            keys = [one["Key"] for one in page.get("Contents", [])]
            folders = ["/".join(key.split("/")[:3]) + "/" for key in keys]
            covered = {one for one in left if not page["IsTruncated"] or (keys and one < folders[-1])}
            for key, folder in zip(keys, folders, strict=True):
                if folder in covered:
                    found[folder].append(key)
            left = [prefix for prefix in left if prefix not in covered]
            if len(covered) < _WORTH_A_PAGE:
                break
        with ThreadPoolExecutor(_THREADS) as threads:
            return found | dict(zip(left, threads.map(self.keys_under, left), strict=True))

    def uploads_by_time(self) -> Iterator[dict[str, datetime]]:
        """Yield all uploads in pages, each key with the time at which it was stored."""
        with self.errors():
            for page in self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=f"{self._settings.namespace}/uploads/"
            ):
                yield {found["Key"]: found["LastModified"] for found in page.get("Contents", [])}

    def delete_many(self, keys: Sequence[str]) -> None:
        for key in keys:
            # XML cannot hold every character that a job may put in an output's name.
            if not key.isprintable():
                self.delete(key)
        for batch in batched([key for key in keys if key.isprintable()], _DELETED_AT_ONCE):
            with self.errors():
                answer = self.client.delete_objects(
                    Bucket=self.bucket, Delete={"Objects": [{"Key": key} for key in batch], "Quiet": True}
                )
            for code in {one.get("Code", "") for one in answer.get("Errors", [])} - {
                "NoSuchKey",
                *_BAD_NAME_CODES,
            }:
                raise StorageError(
                    f"S3 at {self._place()} answered {code} to a delete. Check that the account may delete objects.",
                    code,
                )

    def delete(self, key: str) -> None:
        with self.errors():
            self.client.delete_object(Bucket=self.bucket, Key=key)

    def delete_under(self, prefix: str) -> None:
        for key in self.keys_under(prefix):
            self.delete(key)

    @contextmanager
    def errors(self, ignore: str | None = None) -> Iterator[None]:
        """Turn boto3's many failures into a StorageError of one line."""
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, SSLError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code != ignore:
                raise StorageError(
                    f"S3 at {self._place()} answered {code}. Check ACKLINE_S3_BUCKET and the AWS_* variables"
                    + ("; `ackline init` makes the bucket." if code == "NoSuchBucket" else "."),
                    code,
                ) from None
        except NoCredentialsError:
            raise StorageError(
                "S3 needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.", "NoCredentials"
            ) from None
        except SSLError:
            raise StorageError(
                f"TLS to S3 at {self._place()} failed. AWS_CA_BUNDLE names the certificates to trust."
            ) from None
        except (BotoCoreError, HTTPError) as error:
            raise StorageError(
                f"cannot reach S3 at {self._place()} ({type(error).__name__}). "
                "Check ACKLINE_S3_ENDPOINT, or run `ackline servers up` for a local one."
            ) from None

    @contextmanager
    def _transfer(self) -> Iterator[None]:
        """Like `errors`, but a connection that breaks or goes silent raises TransferInterrupted."""
        with self.errors():
            try:
                yield
            except Exception as error:
                if not _is_interruption(error):
                    raise
                raise TransferInterrupted(
                    f"a transfer with S3 at {self._place()} was cut or stalled ({type(error).__name__}). "
                    "Try again, and check the network to S3 if it keeps happening."
                ) from None

    def _place(self) -> str:
        client = self._clients.get(os.getpid())
        endpoint = client.meta.endpoint_url if client else self._settings.s3_endpoint
        return urlsplit(endpoint).netloc.rpartition("@")[2] or "AWS"


def _is_interruption(error: BaseException) -> bool:
    """Whether a connection that was already open broke or went silent."""
    import urllib3.exceptions
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):  # The server noticed first that the body had stopped.
        return error.response.get("Error", {}).get("Code") in ("RequestTimeout", "IncompleteBody")
    if isinstance(error, exceptions.SSLError):  # A refused certificate is no interruption, but a cut is.
        return any(isinstance(cause, ssl.SSLEOFError) for cause in error.kwargs["error"].args)
    return isinstance(
        error,
        exceptions.ConnectionClosedError
        | exceptions.IncompleteReadError
        | exceptions.ReadTimeoutError
        | exceptions.ResponseStreamingError
        | urllib3.exceptions.SSLError,  # botocore lets this one through while it reads a body.
    )


def safe_name(text: str) -> str:
    """The last part of a user's path or key, fit to be a file's name or a part of a key.

    A name that is too long loses its middle, since people tell files apart by either end.
    """
    name = "".join(c if c.isalnum() or c in ".-" else "_" for c in text.rpartition("/")[2])
    if len(data := name.encode()) > _NAME_BYTES:
        name = (data[: _NAME_BYTES // 2] + b"-" + data[1 - _NAME_BYTES // 2 :]).decode(errors="ignore")
    return name.lstrip(".") or "file"
