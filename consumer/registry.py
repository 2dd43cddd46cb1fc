"""`@job_type` and `@around_job`, and the tables that they fill."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, ForwardRef, TypeVar, get_origin

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ackline_core import type_names
from ackline_core.directions import Direction
from ackline_core.errors import AcklineError, InvalidJob
from ackline_core.limits import Limits
from ackline_core.messages import DEFAULT_TIMEOUT_S, TYPE_PATTERN, TypeOptions, explain
from ackline_core.param_names import schema_of
from ackline_core.record import LONGEST_WAIT_S, WEBHOOK_TYPE

from .job import Job

_Summary = dict[str, Any] | BaseModel | None
_Returned = _Summary | Awaitable[_Summary]
JobFunction = TypeVar("JobFunction", bound=Callable[[Job], _Returned] | Callable[[Job, Any], _Returned])
Hook = TypeVar("Hook", bound=Callable[[Job], Iterator[object]])
Setup = Callable[[], object]

BUILT_IN = ("ackline.consumer.jobs.eeg", "ackline.consumer.jobs.score")
_DELAYS: TypeAdapter[tuple[float, ...] | None] = TypeAdapter(
    Annotated[tuple[Annotated[float, Field(ge=0, le=LONGEST_WAIT_S)], ...], Field(max_length=100)] | None
)
_OPTION_FORMS = {
    "rate": 'it looks like "10/s", "5/m" or "100/h"',
    "metrics": 'it says of each metric which values are better, as in {"smape": "lower", "hits": "higher"}',
}


@dataclass(frozen=True)
class JobType:
    name: str
    function: Callable[..., Any]
    limits: Limits  # These are its memory, its cores and its GPUs.
    timeout_s: float
    params: type[BaseModel] | None = None
    fresh_process: bool = False
    options: TypeOptions = field(default_factory=TypeOptions)
    retry_delays: tuple[float, ...] | None = None
    setup: Setup | None = None
    takes_params: bool = False  # The function has a second argument, for its parameters.
    failure_is_final: bool = False  # A job that has failed runs again only if it raised `Retry`.
    # A type that only dispatches says which function these parameters lead to. Failures are traced to that one.
    target_of: Callable[[dict[str, Any]], object] = lambda params: None

    @cached_property
    def declaration(self) -> str:
        """What the worker acts on. A child that imported newer code may have another."""
        return repr((self.limits, self.timeout_s, self.fresh_process, self.setup is None))

    def schema(self) -> dict[str, Any]:
        return schema_of(self.params) if self.params else {"type": "object"}


_types: dict[str, JobType] = {}
hooks: list[Callable[[Job], AbstractContextManager[object]]] = []  # The first is the outermost.
# A worker sends webhooks itself, so nothing calls this type's function. It is not among the types that `load`
# returns and that publishers accept, since only the end of a job may bring about a signed request.
WEBHOOK = JobType(WEBHOOK_TYPE, function=lambda job: None, limits=Limits(), timeout_s=0)


def job_type(
    name: str,
    *,
    memory_mib: int | tuple[int, int] | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    cpus: int | None = None,
    gpus: int | None = None,
    params: type[BaseModel] | None = None,
    fresh_process: bool = False,
    max_running: int | None = None,
    max_running_per_owner: int | None = None,
    rate: str | None = None,
    retry_delays: Sequence[float] | None = None,
    fair: bool = True,
    setup: Setup | None = None,
    metrics: dict[str, Direction] | None = None,
) -> Callable[[JobFunction], JobFunction]:
    """Make a function a job type. The dict or the model that it returns becomes the record's summary.

    The function may be `async`. It takes the `Job`, and may take its parameters too, as in `params: MyModel`.
    Without `memory_mib`, Ackline sizes its jobs. With a pair, they start with the first and may grow to the second.
    One number is a hard limit, as `timeout_s` is, on the job's process and all that it starts.
    `cpus` is the number of slots and of BLAS threads that a job gets, and `gpus` the number of its own devices.
    `params` is a pydantic model: submissions are checked against it, and `job.params` gets its defaults.
    `fresh_process` gives each job a new process, for code that leaks or keeps state.
    `max_running`, `max_running_per_owner` and `rate` (such as "10/s", "5/m" or "100/h") hold across all workers.
    `retry_delays` are the seconds before each retry, in place of ACKLINE_RETRY_DELAYS.
    `fair=False` lets jobs go first in, first out, whoever owns them.
    `setup` is called once in each process, before its first job of this type. `job.resource` is what it returned.
    `metrics`, such as {"smape": "lower"}, let the type score a contest. Its summary then has them under "scores".
    """
    if not isinstance(name, str) or not re.fullmatch(TYPE_PATTERN, name):
        raise ValueError(f"a job type's name is 1 to 64 letters, digits, '_', '.' or '-', not {name!r}")
    if name == WEBHOOK_TYPE:
        raise ValueError(f"job type {name} is built in")
    if isinstance(timeout_s, bool) or not isinstance(timeout_s, Real) or not float(timeout_s) > 0:
        raise InvalidJob(f"job type {name}: timeout_s must be a number of seconds above 0.", "timeout_s")
    try:
        limits = Limits.among({"memory_mib": memory_mib, "cpus": cpus, "gpus": gpus}) or Limits()
    except InvalidJob as error:
        raise InvalidJob(f"job type {name}: {error}", error.field) from None
    if setup is not None and (
        not callable(setup) or inspect.isgeneratorfunction(setup) or inspect.isasyncgenfunction(setup)
    ):
        raise ValueError(f"job type {name}: setup must be a function that returns the resource")
    try:
        options = TypeOptions(
            max_running=max_running,
            max_running_per_owner=max_running_per_owner,
            rate=rate,
            fair=fair,
            cpus=limits.cpus,
            metrics=metrics,
            memory_mib=limits.memory_mib,
            timeout_s=float(timeout_s),
            gpus=limits.gpus,
        )
    except ValidationError as error:
        option, cause = explain(error)
        option = option.partition(".")[0]
        advice = _OPTION_FORMS.get(option, cause)
        raise InvalidJob(f"job type {name}: {option} is wrong: {advice}.", option) from None
    try:
        delays = _DELAYS.validate_python(retry_delays)
    except ValidationError:
        raise InvalidJob(
            f"job type {name}: retry_delays must be a list of at most 100 waits, in seconds up to a year.",
            "retry_delays",
        ) from None

    def register(function: JobFunction) -> JobFunction:
        known = _types.get(name)
        if known and known.function.__module__ != function.__module__:
            raise ValueError(f"job type {name} is already defined in {known.function.__module__}")
        argument = _params_argument(function)
        model = _model(name, function, argument, params) if argument else params
        _types[name] = JobType(
            name,
            function,
            limits,
            timeout_s,
            model,
            fresh_process,
            options,
            delays,
            setup,
            bool(argument),
        )
        type_names.remember(name, function)
        return function

    return register


def following(member_type: str) -> Callable[[JobFunction], JobFunction]:
    """Above a built-in `@job_type`, make its jobs follow a group's jobs of another type. See store/followers.py."""

    def mark(function: JobFunction) -> JobFunction:
        known = _types[type_names.name_of(function)]
        amend(known.name, options=known.options.model_copy(update={"follows": member_type}))
        return function

    return mark


def amend(name: str, **fields: Any) -> None:
    """Set the fields of a built-in job type that `@job_type` does not offer."""
    _types[name] = replace(_types[name], **fields)


def around_job(hook: Hook) -> Hook:
    """Run a generator around every job. It takes the `Job` and yields once, as for `contextmanager`."""
    if not inspect.isgeneratorfunction(inspect.unwrap(hook)):
        raise ValueError("@around_job takes a plain `def` that yields once, also for `async def` jobs")
    hooks.append(contextmanager(hook))
    return hook


def _signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Read a signature whose annotations may name what only type checkers import."""
    # From Python 3.14 on, annotations are lazy, and by default `signature` evaluates them all.
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def _params_argument(function: Callable[..., Any]) -> inspect.Parameter | None:
    """A decorator may fill in the second argument itself, so behind one only the name `params` counts."""
    if inspect.isfunction(function):
        try:
            _signature(function, follow_wrapped=False).bind(None, None)
        except TypeError:  # What the worker calls has no room for it, whatever that wraps.
            return None
    for argument in list(_signature(function).parameters.values())[1:2]:
        is_positional = argument.kind in (argument.POSITIONAL_ONLY, argument.POSITIONAL_OR_KEYWORD)
        is_ours = argument.name == "params" or not hasattr(function, "__wrapped__")
        if is_positional and is_ours and argument.default is argument.empty:
            return argument
    return None


def _model(
    name: str, function: Callable[..., Any], argument: inspect.Parameter, declared: type[BaseModel] | None
) -> type[BaseModel] | None:
    """The model that the argument's annotation names. Without any model, the argument gets a dict."""
    annotation = argument.annotation
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        # Only this annotation is evaluated, because the others may name what only type checkers import.
        try:
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        except NameError as error:
            if declared:
                return declared
            raise ValueError(
                f"job type {name}: {error}. Define it above the job, or pass it as params=."
            ) from None
    if annotation in (argument.empty, Any, declared) or (
        dict in (annotation, get_origin(annotation)) and not declared
    ):
        return declared
    if declared or not (inspect.isclass(annotation) and issubclass(annotation, BaseModel)):
        wanted = declared.__name__ if declared else "a pydantic model"
        raise ValueError(f"job type {name}: the argument `{argument.name}` must be annotated with {wanted}")
    return annotation


def load(modules: Iterable[str]) -> dict[str, JobType]:
    """Import the built-in job types and the user's, which may lie in the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for module in (*BUILT_IN, *modules):
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:  # A module that exits with 0 must not pass for a success.
            raise AcklineError(
                f"cannot import {module}: {type(error).__name__}: {error}.\n"
                "Give --import the name of a module that is installed, on PYTHONPATH or in this folder."
            ) from error
    return dict(_types)
