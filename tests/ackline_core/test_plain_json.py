import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from ackline import InvalidJob
from ackline_core.job_spec import JobSpec, new_job
from ackline_core.param_names import schema_of
from ackline_core.schemas import Schemas


class Colour(Enum):
    RED = "red"
    TWO = 2


class Address(BaseModel):
    model_config = ConfigDict(extra="forbid")
    post_code: str = Field(alias="postCode")

    @computed_field
    def area(self) -> str:
        return self.post_code[:2]


class Order(BaseModel):
    id: UUID
    day: date
    at: datetime
    opens: time
    takes: timedelta
    price: Decimal
    colour: Colour
    addresses: list[Address]
    counts: dict[UUID, int]


class Anything(BaseModel):
    value: Any = None
    password: SecretStr | None = None


orders = st.builds(
    Order,
    at=st.datetimes(timezones=st.none() | st.just(UTC)),
    takes=st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    price=st.decimals(allow_nan=False, allow_infinity=False) | st.just(Decimal("0.00000001")),
    addresses=st.lists(st.builds(Address), max_size=2),
)
schemas = Schemas({"order": schema_of(Order)})


@given(orders)
def test_rich_values_pass_their_schema_and_come_back_as_they_were(order):
    for params in (order, dict(order)):
        job = new_job("order", JobSpec(params), ()).message
        assert schemas.problem(job) is None
        assert Order.model_validate_json(json.dumps(job.params)) == order


@pytest.mark.parametrize(
    ("params", "field", "cause"),
    [
        ({"a": [UUID(int=1), {"b": {1, 2}}]}, "params.a.1.b", "not set"),
        ({"file": b"private"}, "params.file", "not bytes"),
        ({"file": Path("private")}, "params.file", "not PosixPath"),
        ({"a": {(1, 2): 3}}, "params.a", "keys cannot be a tuple"),
        ({"a": float("inf")}, "params.a", "no number inf"),
        ({"a": Anything(value=[float("nan")])}, "params.a.value.0", "no number nan"),
        ({"a": Anything(value=object())}, "params.a", "cannot be written as JSON"),
        (Anything(password="private"), "params.password", "is a secret"),
        (Order, "params", "not ModelMetaclass"),
    ],
)
def test_any_other_value_is_refused_by_its_place_and_not_quoted(params, field, cause):
    with pytest.raises(InvalidJob, match=cause) as refusal:
        new_job("order", JobSpec(params), ())
    assert refusal.value.field == field
    assert "private" not in str(refusal.value)


def test_uuid_is_taken_as_an_owner_a_group_and_in_metadata():
    id = UUID(int=7)
    job = new_job("order", JobSpec(owner=id, group=id, metadata={"request": id}), ()).message
    assert (job.owner, job.group, job.metadata) == (str(id), str(id), {"request": str(id)})
