"""TLS to real S3 and RabbitMQ servers, whose certificate names `localhost` and not 127.0.0.1."""

import asyncio
import random

import pytest
import trustme
import urllib3

from ackline.servers import LocalServers
from ackline.servers.programs import MinIO, install
from ackline.servers.server import Port
from ackline_core.amqp.connection import Connection
from ackline_core.errors import Unavailable
from ackline_core.settings import Settings
from ackline_core.storage import Storage, StorageError, TransferInterrupted
from tests.support.s3_proxy import S3Proxy
from tests.support.service import until

pytestmark = pytest.mark.process_control

REFUSED = pytest.mark.parametrize(
    ("host", "authority"),
    [("127.0.0.1", "ours.pem"), ("localhost", "other.pem"), ("localhost", None)],
    ids=["a wrong name", "an unknown authority", "the system's authorities"],
)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ours.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    server = authority.issue_cert("localhost")
    server.cert_chain_pems[0].write_to_path(folder / "public.crt")
    server.private_key_pem.write_to_path(folder / "private.key")
    return folder


class TlsMinIO(MinIO):
    def __init__(self, folder, certificates):
        super().__init__(folder)
        self._authority = certificates / "ours.pem"
        (folder / ".minio").mkdir()
        (folder / ".minio/certs").symlink_to(certificates)  # MinIO serves TLS when it finds a key here.

    def _is_ready(self):
        with urllib3.PoolManager(ca_certs=self._authority, retries=False, timeout=2) as http:
            try:
                url = f"https://localhost:{self.port.number()}/minio/health/cluster"
                return http.request("GET", url).status == 200
            except urllib3.exceptions.HTTPError:
                return False


@pytest.fixture(scope="module")
def minio(tmp_path_factory, certificates):
    server = TlsMinIO(tmp_path_factory.mktemp("s3"), certificates)
    try:
        server.up(install())
        yield server
    finally:
        server.down()


@pytest.fixture
def storage(minio, certificates, monkeypatch):
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)

    def connect(host, authority, port=None):
        variables = {"ACKLINE_S3_ENDPOINT": f"https://{host}:{port or minio.port.number()}"}
        if authority:
            variables["AWS_CA_BUNDLE"] = str(certificates / authority)
        return Storage(Settings.from_mapping(minio.env() | variables))

    return connect


def test_s3_works_over_tls_with_the_right_authority(storage, certificates):
    s3 = storage("localhost", "ours.pem")
    s3.make_bucket()
    s3.upload(certificates / "ours.pem", "a")
    assert s3.read("a") == (certificates / "ours.pem").read_bytes()


@REFUSED
def test_s3_with_a_certificate_that_cannot_be_trusted_is_refused(storage, certificates, host, authority):
    with pytest.raises(StorageError, match=r"TLS to S3 .* failed\. AWS_CA_BUNDLE"):
        storage(host, authority).upload(certificates / "ours.pem", "a")


def test_a_transfer_that_is_cut_under_tls_is_an_interruption(storage, minio, tmp_path):
    (file := tmp_path / "file").write_bytes(random.Random(0).randbytes(2**20) * 8)
    with S3Proxy(f"https://127.0.0.1:{minio.port.number()}") as proxy:
        s3 = storage("localhost", "ours.pem", proxy.url.rpartition(":")[2])
        s3.make_bucket()
        s3.upload(file, "large")
        proxy.cut(100_000, direction="up")
        with pytest.raises(TransferInterrupted):
            s3.upload(file, "large")
        proxy.cut(100_000)
        with pytest.raises(TransferInterrupted):
            s3.download("large", tmp_path / "copy")


@pytest.fixture(scope="module")
def amqps_url(tmp_path_factory, certificates):
    """The broker's URL, with `{host}` in place of its host."""
    root = tmp_path_factory.mktemp("rabbitmq")
    port = Port(root / "tls-port").free()
    config = [
        f"listeners.ssl.1 = 127.0.0.1:{port}",
        f"ssl_options.certfile = {certificates / 'public.crt'}",
        f"ssl_options.keyfile = {certificates / 'private.key'}",
        "ssl_options.verify = verify_none",  # The broker asks for no client certificate.
    ]
    servers = LocalServers(root, rabbitmq_config=config)
    try:
        servers.up("rabbitmq")
        # The TLS listener opens after the plain one, which is the one that `up` waits for.
        until(lambda: "Server startup complete" in (root / "rabbitmq/rabbitmq.log").read_text())
        account = servers.env()["ACKLINE_AMQP_URL"].removeprefix("amqp://").partition("@")[0]
        yield f"amqps://{account}@{{host}}:{port}/%2F"
    finally:
        servers.down("rabbitmq")


@pytest.fixture
def publish_one(amqps_url, certificates, monkeypatch):
    """Publish a message to a new queue, and return how many messages the queue then holds."""

    async def publish(host, authority):
        if authority:
            monkeypatch.setenv("SSL_CERT_FILE", str(certificates / authority))
        connection = await Connection.connect(Settings(amqp_url=amqps_url.format(host=host)), "test")
        try:
            queue = (await connection.call(connection.channel.queue_declare, "", exclusive=True)).method.queue
            await connection.publish("", queue, b"{}")
            return (await connection.inspect(queue))[0]
        finally:
            await connection.aclose()

    return lambda host, authority: asyncio.run(publish(host, authority))


def test_rabbitmq_works_over_tls_with_the_right_authority(publish_one):
    assert publish_one("localhost", "ours.pem") == 1


@REFUSED
def test_rabbitmq_with_a_certificate_that_cannot_be_trusted_is_refused(publish_one, host, authority):
    with pytest.raises(Unavailable, match="TLS failed; SSL_CERT_FILE"):
        publish_one(host, authority)
