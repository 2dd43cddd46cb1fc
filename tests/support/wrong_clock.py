"""The `ackline` command on a machine whose clock is CLOCK_OFF_S seconds ahead."""

import os
from datetime import datetime, timedelta

from ackline.cli import main
from ackline_core import record


class WrongClock(datetime):
    @classmethod
    def now(cls, zone):
        return datetime.now(zone) + timedelta(seconds=float(os.environ.get("CLOCK_OFF_S", 0)))


if __name__ == "__main__":
    record.datetime = WrongClock
    main()
