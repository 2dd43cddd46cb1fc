"""The operations that the command line and the web server share, beside those of a Publisher.

Most take the Database that `connect` returns. Where a function or a type of the store needs nothing added, its
module here lists it in `__all__`.

`ackline status` imports this module, so it must stay light.
"""

from ackline_core.settings import Settings
from ackline_core.store.database import Database
from ackline_core.store.failures import DataError, ReadOnly

__all__ = ["DataError", "Database", "ReadOnly", "connect"]


def connect(settings: Settings | None = None, timeout_s: int = 5) -> Database:
    return Database(settings or Settings.load(), timeout_s)
