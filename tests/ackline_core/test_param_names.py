"""A typed job gets what was submitted, or the submit is refused. It never gets a default in its place."""

from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from ackline import InvalidJob, job_type
from ackline.consumer import registry
from ackline.testing import run_job
from tests.support.service import Service


@pytest.fixture
def deliver(monkeypatch):
    """Return a function that submits parameters to a job of this model, and gives what the job got."""
    registry.load(())  # The built-in types register once, and must not do so in a table that is thrown away.
    monkeypatch.setattr(registry, "_types", {})

    def deliver(model, params, *, as_dict=False):
        got = []
        job_type("typed", params=model)(lambda job, params: got.append(job.params if as_dict else params))
        assert run_job("typed", params).error is None
        return got[0]

    return deliver


def model(annotation, default=None, **config):
    """Make a model whose one field is named `value`."""
    return create_model("Params", __config__=ConfigDict(**config), value=(annotation, default))


class Rule(BaseModel):
    kind: Literal["rule"] = Field("rule", serialization_alias="Kind")
    dry_run: bool = Field(False, serialization_alias="flag")


class OtherRule(BaseModel):
    kind: Literal["other"] = Field("other", serialization_alias="Kind")
    force: bool = Field(False, serialization_alias="flag")


class StrictRule(Rule):
    limit: int = 0


class Tree(BaseModel):
    sub_trees: list["Tree"] = Field([], serialization_alias="subTrees")


@dataclass
class Point:
    x_pos: Annotated[int, Field(serialization_alias="x")] = 0


class Row(TypedDict, total=False):
    row_id: Annotated[int, Field(serialization_alias="id")]


ON = Rule(dry_run=True)
NAMINGS = {
    "written under an alias": Field(0, serialization_alias="out"),
    "required, and written under an alias": Field(serialization_alias="out"),
    "read from an alias": Field(0, validation_alias="in"),
    "one alias": Field(0, alias="both"),
    "two aliases": Field(0, validation_alias="in", serialization_alias="out"),
    "choices": Field(0, validation_alias=AliasChoices("in", "other")),
    "a path": Field(0, validation_alias=AliasPath("limits", 1, "days")),
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("extra", [None, "forbid", "ignore"])
def test_field_arrives_however_it_is_named(deliver, naming, extra):
    params = model(int, NAMINGS[naming], extra=extra)
    sent = (params(value=0) if "required" in naming else params()).model_copy(update={"value": 90})
    for form in (sent, sent.model_dump(), sent.model_dump(by_alias=True)):
        assert deliver(params, form).value == 90


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Rule | None, ON),
        (list[Rule], [Rule(), ON]),
        (tuple[int, Rule], (1, ON)),
        (dict[str, list[Rule]], {"flag": [ON]}),
        (list[Rule | OtherRule], [OtherRule(force=True), ON]),
        (list[Rule] | list[OtherRule], [OtherRule(force=True)]),
        (Annotated[Rule | OtherRule, Field(discriminator="kind")], OtherRule(force=True)),
        (RootModel[list[Rule]], RootModel[list[Rule]]([ON])),
        (Tree, Tree(sub_trees=[Tree(sub_trees=[Tree()])])),
        (Point, Point(3)),
        (Row, {"row_id": 3}),
        (dict[str, Any], {"flag": [1, None]}),
        (set[int], {1, 2}),
    ],
    ids=lambda one: type(one).__name__,
)
def test_aliased_field_arrives_at_any_depth(deliver, annotation, value):
    params = model(annotation, ...)
    assert deliver(params, params(value=value)).value == value


@pytest.mark.parametrize(
    ("params", "value", "field"),
    [
        (model(bool, Field(False, exclude=True)), True, "params.value"),
        (model(str, Field(exclude=True)), "private", "params.value"),
        (model(list[Rule]), [ON, StrictRule(limit=5)], "params.value.1"),
        (model(Annotated[float, PlainSerializer(lambda one: one // 1)]), 0.4, "params.value"),
        (model(Annotated[int, AfterValidator(lambda cents: cents * 100)]), 100, "params.value"),
        (model(dict[str, Any]), {"day": date(2027, 1, 1)}, "params.value.day"),
        (model(Any), {1: "private"}, "params.value"),
    ],
    ids=["excluded", "excluded and required", "subclass", "serializer", "validator", "any", "keys"],
)
def test_value_that_would_not_come_back_is_refused_by_its_place_and_not_quoted(deliver, params, value, field):
    with pytest.raises(InvalidJob) as refusal:
        deliver(params, params.model_construct(value=value))
    assert refusal.value.field == field
    assert "private" not in str(refusal.value)


def test_what_only_looks_different_is_accepted(deliver):
    class Params(BaseModel):
        folder: Path = "out"
        note: str = Field("", exclude=True)
        anything: Any
        at: datetime

    repeated = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    got = deliver(Params, Params(anything=(1, 2), at=repeated))
    assert (got.folder, got.anything, got.at.timestamp()) == (Path("out"), [1, 2], repeated.timestamp())


@pytest.mark.parametrize(
    ("params", "given"),
    [
        (Rule, {"dryrun": True}),
        (Rule, {"dry_run": False, "flag": True}),
        (Rule, StrictRule(limit=5)),
        (model(list[Rule]), {"value": [{"dryrun": True}]}),
        (model(Point), {"value": {"y": 1}}),
        (model(Row), {"value": {"y": 1}}),
    ],
)
def test_key_that_the_model_would_skip_is_refused(deliver, params, given):
    with pytest.raises(InvalidJob, match="was unexpected"):
        deliver(params, given)


def test_key_that_the_model_has_a_use_for_is_accepted(deliver):
    class Renaming(BaseModel):
        value: int = 0

        @model_validator(mode="before")
        @classmethod
        def _from_old_name(cls, given):
            return {"value": given["old"]}

    class Computing(BaseModel):
        value: SkipJsonSchema[int] = 0
        other: int = 0

        @computed_field
        def double(self) -> int:
            return 2 * self.value

    assert deliver(Renaming, {"old": 3}).value == 3
    assert deliver(Computing, Computing(value=3).model_dump()).value == 3
    assert deliver(model(int, extra="ignore"), {"value": 3, "other": 1}).value == 3
    assert deliver(model(int, NAMINGS["a path"]), {"limits": [0, {"days": 3}]}).value == 3
    assert deliver(model(int, NAMINGS["choices"]), {"other": 3}).value == 3


def test_dict_of_parameters_has_the_excluded_fields_that_were_given(deliver):
    params = model(list[model(bool, Field(False, exclude=True))])
    given = {"value": [{"value": True}]}
    assert deliver(params, given, as_dict=True) == given


@pytest.mark.parametrize("text", ["1E+2", "-1.5E+7", "1E-8", "0.10"])
def test_decimal_arrives_in_every_form_that_pydantic_writes(deliver, text):
    params = model(Decimal)
    for form in (params(value=Decimal(text)), {"value": Decimal(text)}):
        assert str(deliver(params, form).value) == text


def test_worker_reads_the_names_that_are_stored_and_skips_a_key_that_an_earlier_release_accepted(
    servers, tmp_path
):
    from tests.support.aliased_jobs import Purge  # Importing it registers its job type.

    with closing(Service(servers.env(), tmp_path, imports="tests.support.aliased_jobs")) as service:
        fresh = service.jobs.submit("purge", Purge(dry_run=True, older_than_days=90))
        assert fresh.params == {"dryRun": True, "olderThanDays": 90}
        service.jobs.schedule("nightly", "purge", fresh.params, cron="0 3 1 1 *", group="stored")
        service.db.run(
            "UPDATE ackline_schedules SET job = JSON_SET(job, '$.message.params.unknown', 1),"
            " next_run_at = UTC_TIMESTAMP(6)"
        )
        service.run()
        service.jobs.wait_group("stored", timeout=60)
        [stored] = service.jobs.list(group="stored")
        assert "unknown" in stored.params
        assert [service.finish(job).summary for job in (fresh, stored)] == [{"got": [True, 90]}] * 2
