"""The service that runs a follower, such as a room, again when its group has changed."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial

from ackline_core.record import WholeGroup, now
from ackline_core.store import dependencies, followers, gates, lifecycle, rows
from ackline_core.store.database import Database, Session
from ackline_core.store.followers import Change
from ackline_core.store.rows import Row

from .service import Moved, Service, Tell


class Followers(Service):
    """A group is checked after a member has ended, and after a follower has, since it may have missed a change."""

    POLL_S = 1
    GATHER = timedelta(seconds=1)  # Changes gather for this long, so that one run serves many.
    PATIENCE = timedelta(seconds=30)  # They gather for up to this long while members are unfinished.
    # The sweep finds the ends that went unseen, as when a recorder died right after its ack. However many
    # followers there are, it reads about this many members in a second.
    SWEEP_MEMBERS = 500

    def __init__(self, db: Database, tell: Tell) -> None:
        super().__init__("followers")
        self._db, self._tell = db, tell
        self._rules = gates.CachedRules(db)
        self._ended: deque[Row] = deque()
        self._types: set[str] | None = None  # These follow or are followed. It is None until the first pass.
        self._sweep_at = -math.inf
        self._swept_to: datetime | None = None

    def on_ended(self, jobs: Sequence[Row]) -> None:
        # A member has a group, and a follower has waited for something.
        related = [job for job in jobs if job.group or job.depends_on]
        if news := [job for job in related if self._types is None or job.type in self._types]:
            self._ended += news
            self.wake()

    def run_once(self) -> float:
        follows = followers.followed(self._rules.get().options)
        self._types = {*follows, *follows.values()}
        self._note_ends(follows)
        if not follows:
            return self.POLL_S
        if self._sweep_at <= time.monotonic():
            self._db.call(partial(self._sweep, follows))
        checked = [
            self._db.transaction(partial(self._check, follows, group))
            for group in self._db.call(followers.due_groups)
        ]
        if any(checked):
            self._tell(Moved(has_held=True, fills_outbox=True))
        return 0 if any(ids is not None for ids in checked) else self.POLL_S

    def _note_ends(self, follows: Mapping[str, str]) -> None:
        ended = self._ended.copy()  # Another thread may add more meanwhile.
        groups = {job.group: job for job in ended if job.group and job.type in follows.values()}
        for job in ended:
            if job.type in follows:
                self._db.transaction(partial(followers.register, follows=follows, ids=[job.id]))
                if isinstance(job.depends_on, WholeGroup):
                    groups[job.depends_on.name] = job
        if changes := [Change(group, job.id, job.run) for group, job in groups.items()]:
            self._db.call(lambda session: followers.note(session, changes, self.GATHER))
        for _ in ended:
            self._ended.popleft()

    def _sweep(self, follows: Mapping[str, str], session: Session) -> None:
        page, swept_to = followers.sweep(session, follows, self._swept_to)
        members = 0
        for follower in page:
            group = follower.roster.group.name
            members += len(jobs := dependencies.jobs_in(session, group))
            if follower.is_stale(jobs):
                followers.note(session, [Change(group, follower.id, follower.run)], self.GATHER)
        self._sweep_at = time.monotonic() + max(self.POLL_S, members / self.SWEEP_MEMBERS)
        self._swept_to = swept_to

    def _check(self, follows: Mapping[str, str], group: str, session: Session) -> list[str] | None:
        """Return the followers that run again, or None if another recorder is checking the group."""
        if not (taken := followers.take_changes(session, group)):
            return None
        change, noted_at = taken
        jobs = cache(partial(dependencies.jobs_in, session, group))
        stale = {one.id: one for one in followers.of_group(session, follows, group) if one.is_stale(jobs())}
        if now() < noted_at + self.PATIENCE and any(one.roster.is_busy(jobs()) for one in stale.values()):
            # The end of the next member is a change of its own, which brings the check forward.
            followers.put_back(session, change, noted_at, noted_at + self.PATIENCE)
            return []
        locked = rows.select_ids(session, stale, rows.Lock.UPDATE_SKIP_LOCKED)
        if len(locked) < len(stale):
            followers.put_back(session, change, noted_at, now() + self.GATHER)
        return lifecycle.rerun(
            session, [id for id, job in locked.items() if job.run == stale[id].run], waits=False
        )
