"""Open one connection to MySQL: TLS and the login. Every use of the driver's private parts is in this file.

It is always the pure Python driver. The C extension loads only beside some builds of OpenSSL, and it raises
other errors.
"""

import socket
import ssl
from itertools import cycle
from typing import Any

from mysql.connector.authentication import MySQLAuthenticator
from mysql.connector.connection import MySQLConnection
from mysql.connector.plugins.caching_sha2_password import MySQLCachingSHA2PasswordAuthPlugin

from ackline_core.errors import Unavailable
from ackline_core.store.url import MySQLUrl, TlsOptions

_CONNECT_TIMEOUT_S = 4
# These are messages of the caching_sha2_password exchange.
_SEND_PUBLIC_KEY = b"\x02"
_SEND_PASSWORD = b"\x04"
_MORE_DATA = 1


class DriverConnection(MySQLConnection):
    def __init__(self, url: MySQLUrl, timeout_s: int) -> None:
        super().__init__()
        self.rowcount = self.warning_count = 0
        self._tls_options = url.tls
        self._authenticator = _Authenticator()
        self.connect(
            host=url.host,
            port=url.port,
            user=url.user,
            password=url.password,
            autocommit=True,
            connection_timeout=_CONNECT_TIMEOUT_S,
            read_timeout=timeout_s,
            write_timeout=timeout_s,
            ssl_disabled=url.tls.disabled,
            ssl_verify_cert=bool(url.tls.ca),  # This makes the driver refuse a server that offers no TLS.
        )
        # Without this, each large statement over TLS stalls for 45 ms.
        self.raw_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def execute(self, statement: str) -> None:
        """A connection is its own cursor. The driver's would search each statement for others, which is slow."""
        answer = self.cmd_query(statement) or {}
        self.rowcount = answer.get("affected_rows", 0)

    def fetchall(self) -> list[Any]:
        if not self.unread_result:
            return []
        found, end = self.get_rows()
        self.warning_count = end["warning_count"] if end else 0
        return list(found)

    @property
    def raw_socket(self) -> socket.socket:
        transport: Any = self._socket
        sock: socket.socket = transport.sock
        return sock

    def _get_connection(self) -> Any:
        transport: Any = super()._get_connection()
        options = self._tls_options
        # The driver's own context always trusts the system's authorities, even if it checks no name.
        transport.build_ssl_context = lambda **_: _tls_context(options)
        return transport


def _tls_context(options: TlsOptions) -> ssl.SSLContext:
    """The files are read for each connection, so a renewed certificate needs no restart."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = bool(options.ca) and options.verify_identity
    context.verify_mode = ssl.CERT_REQUIRED if options.ca else ssl.CERT_NONE
    # Anyone can get a public authority's certificate for some name, so those count only with the name.
    if context.check_hostname:
        context.load_default_certs()
    try:
        if options.ca:
            context.load_verify_locations(options.ca)
    except OSError:
        raise Unavailable("ssl_ca in ACKLINE_MYSQL_URL must name a file of PEM certificates.") from None
    try:
        if options.cert:
            context.load_cert_chain(options.cert, options.key)
    except OSError:
        raise Unavailable(
            "ssl_cert and ssl_key in ACKLINE_MYSQL_URL must name a PEM certificate and its private key."
        ) from None
    return context


class _Authenticator(MySQLAuthenticator):
    """Replaces the driver's login plugins wherever they would send the password in clear."""

    def authenticate(self, sock: Any, handshake: Any, *args: Any, **kwargs: Any) -> bytes:
        self._first_nonce: bytes = handshake["auth_data"]
        return super().authenticate(sock, handshake, *args, **kwargs)

    def _handle_server_response(self, sock: Any, pkt: bytes) -> bytes | None:
        self._protect_password()
        return super()._handle_server_response(sock, pkt)

    def _switch_auth_strategy(self, *args: Any, **kwargs: Any) -> None:
        super()._switch_auth_strategy(*args, **kwargs)
        self._protect_password()

    def _protect_password(self) -> None:
        plugin = self._auth_strategy
        if self.ssl_enabled or plugin is None:
            return
        if plugin.requires_ssl:
            raise Unavailable(
                f"MySQL's login plugin {plugin.name} needs TLS, so the password was not sent. "
                "Turn TLS on, or give the account caching_sha2_password."
            )
        if isinstance(plugin, MySQLCachingSHA2PasswordAuthPlugin):
            self._auth_strategy = _RsaLogin(plugin._username, plugin._password, self._first_nonce)


class _RsaLogin(MySQLCachingSHA2PasswordAuthPlugin):
    """caching_sha2_password without TLS.

    A server that has not cached the account asks for the password itself. This plugin then asks for the
    server's public key and encrypts the password with it, as MySQL's own client does.
    """

    def __init__(self, username: str, password: str, nonce: bytes) -> None:
        super().__init__(username, password)
        self._nonce = nonce

    def auth_response(self, auth_data: bytes, **kwargs: Any) -> bytes:
        self._nonce = auth_data
        return self._scramble(auth_data)

    def auth_more_response(self, sock: Any, auth_data: bytes, **kwargs: Any) -> bytes:
        if auth_data == _SEND_PASSWORD:
            sock.send(_SEND_PUBLIC_KEY)
            packet = bytes(sock.recv())
            if packet[4] != _MORE_DATA:
                return packet  # It is an error, which the driver raises.
            sock.send(self._encrypt_password(packet[5:]))
        return bytes(sock.recv())

    def _encrypt_password(self, public_key_pem: bytes) -> bytes:
        # These imports are slow, and most processes never need them.
        from cryptography.hazmat.primitives.asymmetric.padding import MGF1, OAEP
        from cryptography.hazmat.primitives.hashes import SHA1
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        masked = bytes(a ^ b for a, b in zip(self._password.encode() + b"\0", cycle(self._nonce)))
        try:
            key: Any = load_pem_public_key(public_key_pem)
            return bytes(key.encrypt(masked, OAEP(MGF1(SHA1()), SHA1(), None)))
        except ValueError:
            raise Unavailable(
                "MySQL has no RSA key that can encrypt this password, so it was not sent. Turn TLS on."
            ) from None
