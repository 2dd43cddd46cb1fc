"""The three servers as one set, and the settings file that points to them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from ackline.servers.programs import MinIO, MySQL, RabbitMQ, install
from ackline.servers.server import Server, saved_secret, write_private
from ackline_core.errors import AcklineError


class Status(TypedDict):
    pid: int | None  # This is None unless the server is running.
    port: int | None  # This is None until the server has been given a port.


class LocalServers:
    """The servers "rabbitmq", "mysql" and "s3". All of their state is kept in files under `root`.

    `rabbitmq_config` holds extra lines for rabbitmq.conf, which apply when this object starts the broker.
    """

    def __init__(self, root: Path, *, rabbitmq_config: Sequence[str] = ()) -> None:
        self.root = root.absolute()
        self._rabbitmq = RabbitMQ(self.root / "rabbitmq", rabbitmq_config)
        servers = (self._rabbitmq, MySQL(self.root / "mysql"), MinIO(self.root / "s3"))
        self._servers = {server.name: server for server in servers}

    def up(self, *names: str) -> None:
        """Start the named servers (by default, all) unless they are running, and wait until they are ready."""
        servers = self._named(names)
        programs = install()
        self._in_parallel(lambda server: server.up(programs), servers)

    def down(self, *names: str) -> None:
        """Stop the named servers (by default, all) and keep their data."""
        self._in_parallel(Server.down, self._named(names))

    def status(self) -> dict[str, Status]:
        with self._explain_os_errors():
            return {
                name: Status(pid=server.daemon.pid(), port=server.port.saved())
                for name, server in self._servers.items()
            }

    def env(self) -> dict[str, str]:
        """Return Ackline's settings for these servers. Call it after `up`, which may have to change a port."""
        values = {key: value for server in self._servers.values() for key, value in server.env().items()}
        return {**values, "ACKLINE_API_TOKEN": saved_secret(self.root / "api-token")}

    def write_env(self) -> Path:
        """Write `env()` to the file root/env, and keep every other line that it holds."""
        path, values = self.root / "env", self.env()
        old = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        new_lines = [f"{key}={value}" for key, value in values.items()]
        other_lines = [line for line in old if line.partition("=")[0].strip() not in values]
        return write_private(path, "\n".join(new_lines + other_lines) + "\n")

    def data_dir(self, name: str) -> Path:
        return self._named([name])[0].data

    def rabbitmqctl(self, *args: str) -> str:
        """Run rabbitmqctl against the broker and return what it prints."""
        return self._rabbitmq.ctl(install(), *args)

    def _named(self, names: Sequence[str]) -> list[Server]:
        if unknown := [name for name in names if name not in self._servers]:
            raise AcklineError(f"there is no server {unknown[0]!r}; choose from {', '.join(self._servers)}.")
        return [self._servers[name] for name in names or self._servers]

    def _in_parallel(self, action: Callable[[Server], None], servers: Sequence[Server]) -> None:
        with ThreadPoolExecutor() as pool:
            results = [pool.submit(action, server) for server in servers]
        with self._explain_os_errors():
            for result in results:
                result.result()

    @contextmanager
    def _explain_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AcklineError(f"cannot manage the local servers in {self.root}: {error}") from error
