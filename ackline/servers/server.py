"""What the three servers share: a folder, a port, a password, and the way they start and stop.

Ports and secrets are chosen once and kept across restarts, in private files that stay whole when a process is
killed, or when two write at once.
"""

import fcntl
import os
import re
import secrets
import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ackline.servers.daemon import Daemon, wait_until
from ackline_core.errors import AcklineError

USER = "ackline"

HOST = "127.0.0.1"

# A chosen port looks free until its server has started, so another Ackline process could choose it too.
# To reserve the number, this process holds the UDP port of the same number for as long as it lives.
_reservations: list[socket.socket] = []


def answers(port: int, request: bytes, reply: bytes) -> bool:
    """Send a request and match the reply to a pattern, since a port opens before its server is ready."""
    try:
        with socket.create_connection((HOST, port), timeout=2) as connection:
            connection.sendall(request)
            return re.match(reply, connection.recv(1024), re.DOTALL) is not None
    except OSError:
        return False


class Server(ABC):
    name: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"  # Secrets and ports are kept outside it, so they survive its loss.
        self.port = Port(folder / "port")
        self.daemon = Daemon(folder, self.name)

    def password(self) -> str:
        return saved_secret(self.folder / "password")

    def up(self, programs: Path) -> None:
        with locked(self.folder / "control.lock"):
            if self.daemon.wait_until_ready(self._is_ready):
                return
            self._start(programs)
            if not self.daemon.wait_until_ready(self._is_ready):
                self._stop()
                raise self.daemon.start_error()

    def down(self) -> None:
        if self.folder.exists():
            with locked(self.folder / "control.lock"):
                self._stop()

    @abstractmethod
    def env(self) -> dict[str, str]:
        """Return the settings that a client needs to reach this server."""

    @abstractmethod
    def _start(self, programs: Path) -> None: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def _stop(self) -> None:
        self.daemon.stop()


class Port:
    def __init__(self, file: Path) -> None:
        self._file = file

    def saved(self) -> int | None:
        return int(self._file.read_text()) if self._file.exists() else None

    def number(self) -> int:
        """Return the saved port, which is chosen at first use."""
        with locked(self._file.with_name("ports.lock")):
            if (port := self.saved()) is None:
                write_private(self._file, str(port := _choose()))
            return port

    def free(self) -> int:
        """Return the port to listen on. That is the saved one, unless another program has taken it."""
        port = self.number()
        # Clients know this port, so give a server that was just killed the time to let go of it.
        if not wait_until(lambda: _is_free(port), timeout=2):
            write_private(self._file, str(port := _choose()))
        return port


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # A port in TIME_WAIT counts as free.
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True


def _candidates() -> list[int]:
    """List the ports that the kernel will not give to an outgoing connection while their server is down."""
    try:
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except OSError:
        low, high = 32768, 65535
    ports = range(10000, 65536)
    return [port for port in ports if not low <= port <= high] or list(ports)


def _choose() -> int:
    candidates = _candidates()
    for _ in range(200):
        port = secrets.choice(candidates)  # A caller may have seeded `random`, so it is not used.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((HOST, port))
            if _is_free(port):
                _reservations.append(reservation)
                return port
        except OSError:
            pass
        reservation.close()
    raise AcklineError(f"cannot find a free port on {HOST}.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock on this file, which keeps other threads and processes out of the block."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not unlock it if the process has forked.


def write_private(path: Path, text: str) -> Path:
    """Replace the file in one step, with mode 600."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return Path(file.name).replace(path)


def saved_secret(path: Path) -> str:
    """Return the secret in this file, which is generated at first use. It is hex, so it never needs quoting."""
    with locked(path.parent / "secrets.lock"):
        if not path.exists():
            write_private(path, secrets.token_hex(20))
        return path.read_text().strip()
