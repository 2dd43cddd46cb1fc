"""The part of `ackline doctor` that says why each type's jobs wait, and what would move them."""

from collections.abc import Iterator, Sequence

from ackline.admin.findings import Finding
from ackline_core.store.counts import Backlog


def check_backlogs(backlogs: Sequence[Backlog], dispatchers: int) -> Iterator[Finding]:
    yield from map(_state, backlogs)
    if not dispatchers and (held := sum(sum(backlog.held.values()) for backlog in backlogs)):
        cause = f"{held} wait in MySQL, and nothing releases them"
        yield Finding(
            "warning", "held jobs", f"{cause}. Start `ackline recorder`, and let it write to MySQL."
        )


def _state(backlog: Backlog) -> Finding:
    subject = f"{backlog.type} jobs"
    state = f"{backlog.queued} queued, {backlog.running} running, {backlog.retrying} retrying"
    if backlog.held:
        state += f" (waiting for {', '.join(f'{gate}: {count}' for gate, count in backlog.held.items())})"
    state += f"; workers: {backlog.workers}"
    if backlog.paused:
        return Finding("warning", subject, f"{state}. The type is paused: `ackline resume {backlog.type}`.")
    if not backlog.workers and backlog.queued + backlog.running + backlog.retrying:
        return Finding(
            "warning", subject, f"{state}. Start `ackline worker`, and a recorder to hear from it."
        )
    return Finding("ok", subject, state)
