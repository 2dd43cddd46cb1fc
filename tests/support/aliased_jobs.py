"""A job type whose parameters are written under other names than they are read from."""

from pydantic import AliasGenerator, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from ackline import job_type


class Purge(BaseModel):
    model_config = ConfigDict(alias_generator=AliasGenerator(serialization_alias=to_camel))
    dry_run: bool = False
    older_than_days: int = 0


@job_type("purge", memory_mib=128)
def purge(job, params: Purge):
    return {"got": [params.dry_run, params.older_than_days]}
