"""Settings: `ACKLINE_*` variables from the environment, then from a file in systemd's format."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ackline_core.env_file import read_env_file
from ackline_core.errors import AcklineError

UNITS_ENV_FILE = Path("/etc/ackline/env")  # The systemd units read this file.


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _check_endpoint(url: str) -> str:
    if url and not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\S*)?", url):
        raise ValueError("it should look like https://host:port")
    return url


def _check_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    if not all(
        re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\])(:[1-9]\d{0,4})?", one, re.ASCII) for one in entries
    ):
        raise ValueError("each entry should be a host or host:port, with no scheme, path or wildcard")
    return entries


def _devices(names: tuple[str, ...]) -> tuple[str, ...]:
    """As for CUDA, the list ends at the first entry that is no device, such as -1."""
    return tuple(dict.fromkeys(takewhile(re.compile(r"\d+|(GPU|MIG)-\S+").fullmatch, names)))


def listed(secrets: str) -> list[str]:
    """The tokens or secrets that one variable lists. It has more than one while they are being rotated."""
    return [secret for entry in secrets.split(",") if (secret := entry.strip())]


def webhook_key(secret: str) -> bytes:
    """The bytes that a secret stands for. Standard Webhooks asks for at least 24."""
    if found := re.fullmatch(r"whsec_([A-Za-z0-9+/]{32,})={0,2}", secret):
        with suppress(ValueError):
            return base64.b64decode(found[1] + "==")
    raise ValueError(
        "it should be whsec_ and at least 24 bytes in base64, as from `echo whsec_$(openssl rand -base64 32)`"
    )


def _check_webhook_secrets(secrets: str) -> str:
    for secret in listed(secrets):
        webhook_key(secret)
    return secrets


Endpoint = Annotated[str, AfterValidator(_check_endpoint)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
Delays = Annotated[tuple[Annotated[float, Field(gt=0, le=30 * 86400)], ...], BeforeValidator(_split)]
Port = Annotated[int, Field(ge=0, le=65535)]
# Empty entries are dropped, so that a variable which lists nothing counts as not set.
Secrets = Annotated[str, AfterValidator(lambda secrets: ",".join(listed(secrets)))]


class Settings(BaseModel):
    """Each field is the variable `ACKLINE_<NAME>`. docs/settings.md describes them for operators."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    amqp_url: str = Field("", repr=False)
    mysql_url: str = Field("", repr=False)
    s3_endpoint: Endpoint = ""
    s3_bucket: str = ""
    s3_read_buckets: Names = ()
    s3_addressing: Literal["auto", "path", "virtual"] = "auto"
    s3_signature: Literal["auto", "s3v4", "s3"] = "auto"
    namespace: str = Field("ackline", pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,47}$")
    # 17 minutes in all: long enough to ride out a deploy of whatever a job depends on.
    retry_delays: Delays = (1, 2, 8, 16, 32, 64, 128, 256, 512)
    max_backlog: int = Field(5000, ge=1)
    webhook_hosts: Annotated[Names, AfterValidator(_check_hosts)] = ()
    webhook_secret: Annotated[Secrets, AfterValidator(_check_webhook_secrets)] = Field("", repr=False)

    concurrency: int | None = Field(None, ge=1, le=1024)
    # More drains tiny jobs faster; fewer spreads a burst more evenly over the workers.
    prefetch: int = Field(5, ge=1, le=65535)
    memory_mib: int | None = Field(None, ge=1)
    gpus: Annotated[Names, AfterValidator(_devices)] = ()
    # A longer time means for ever, and would overflow the microseconds in which systemd is told of it.
    grace: Annotated[float, AfterValidator(lambda seconds: min(seconds, 1e12))] = Field(300, ge=0)
    types: Names = ()
    imports: Names = ()
    celery_queue: str = ""
    metrics_port: Port | None = None
    worker_health_port: Port | None = None
    metrics_host: str = "127.0.0.1"  # Both of those ports are opened on this address.

    api_token: Secrets = Field("", repr=False)
    backend_token: Secrets = Field("", repr=False)  # It opens only the routes that a web backend needs.
    host: str = "127.0.0.1"
    port: Port = 8000
    s3_public_endpoint: Endpoint = ""  # Presigned links use it, where phones cannot reach `s3_endpoint`.
    # Longer suits slow phones; shorter limits what a leaked link is worth. S3 allows a week.
    link_seconds: int = Field(900, ge=1, le=7 * 86400)
    max_upload_mib: int = Field(1024, ge=1, le=5120)  # S3 takes 5 GiB in one request.

    # The `AWS_*` variables, which boto3 would not find in our file by itself.
    aws: dict[str, str] = Field({}, repr=False)

    @classmethod
    def load(cls, env_file: str | Path | None = None, **flags: Any) -> Self:
        """Flags that were given win over the environment, which wins over the file."""
        path = find_env_file(env_file)
        from_file = read_env_file(path) if path else {}
        return cls.from_mapping({**from_file, **os.environ}, **flags)

    @classmethod
    def from_mapping(cls, variables: Mapping[str, str], **flags: Any) -> Self:
        values: dict[str, Any] = {
            name: value for name in cls.model_fields if (value := variables.get(f"ACKLINE_{name.upper()}"))
        }
        values.setdefault("gpus", variables.get("CUDA_VISIBLE_DEVICES", ""))
        values |= {name: value for name, value in flags.items() if value not in (None, [])}
        values["aws"] = {name: value for name, value in variables.items() if name.startswith("AWS_")}
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            raise AcklineError(f"ACKLINE_{str(problem['loc'][0]).upper()} is wrong: {cause}.") from None

    def require(self, name: Literal["amqp_url", "mysql_url", "s3_bucket", "api_token"]) -> str:
        value: str = getattr(self, name)
        if not value:
            raise AcklineError(
                f"ACKLINE_{name.upper()} is not set. Set it, or run `ackline servers up` for local servers."
            )
        return value


def find_env_file(given: str | Path | None = None) -> Path | None:
    # Under systemd the file is readable by root alone, and its values are in the environment already.
    readable = (path for path in (".ackline/env", UNITS_ENV_FILE) if os.access(path, os.R_OK))
    path = given or os.environ.get("ACKLINE_ENV_FILE") or next(readable, None)
    return Path(path) if path else None
