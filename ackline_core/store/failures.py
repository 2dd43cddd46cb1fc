"""What a failure of MySQL means: whether it may pass, and the one line that names its cause."""

import ssl

from mysql.connector import errors

from ackline_core.errors import AcklineError, Misconfigured, Unavailable

Failure = errors.Error | OSError

DEADLOCK = 1213
READ_ONLY = (1290, 1792, 1836, 1874, 3989)  # The server, the session, InnoDB or the database is read-only.
_LOCK_WAIT = 1205
_NO_DATABASE = 1049
_NO_COLUMN = 1054
_NO_TABLE = 1146
_NO_INDEX = 1176
_TLS = 2026
_TIMEOUT = 3024  # The driver borrows this number for a server that does not answer in time.
_TLS_REQUIRED = 3159
_WRONG_NAME = (62, 64)  # These are OpenSSL's codes for a host name and an IP address.
_ACCESS_DENIED = (1044, 1045, 1142)
_BAD_VALUE = (1153, 1366, 3819)  # too large a packet, a wrong string, a failed CHECK; beside DataError
_CLIENT_ERRORS = range(2000, 3000)  # The driver has these numbers, and the server all others from 1000 up.
# These answers of the server pass with no change of a setting. Any other needs a person.
_PASSING = (
    *(1040, 1135, 1203, 1226),  # There are too many connections, threads or queries.
    *(1021, 1030, 1037, 1038, 1041, 1114),  # Disk or memory is short.
    *(1047, 1053, 1180, 3032, 3100, 3101),  # It is starting or stopping, or its cluster is changing.
    *(1043, 1152, 1158, 1159, 1160, 1161, 1184, 4031),  # The connection broke.
    *(1317, 1412, 3169),  # The statement was interrupted.
)


class DataError(AcklineError):
    """MySQL will never take these values, so trying again is pointless."""


class ReadOnly(Unavailable):
    """MySQL answers reads and refuses writes, as the old primary does after a failover."""


def was_closed(error: Failure) -> bool:
    """True if the server had hung up. A timeout is not tried again: that would only double the wait."""
    return isinstance(error, ConnectionError) or error.errno in (2006, 2013, 2055, 4031)


def explain(error: Failure, address: str) -> AcklineError:
    place, code = f"MySQL at {address}", error.errno or 0
    if isinstance(error, errors.DataError) or code in _BAD_VALUE:
        return DataError(f"MySQL refuses the data: {error}")
    if code in (_LOCK_WAIT, DEADLOCK):
        return Unavailable(
            f"{place} is up, but another transaction holds a lock that Ackline needs. "
            "Try again; `SELECT * FROM information_schema.innodb_trx` lists the open transactions."
        )
    if code in (_NO_TABLE, _NO_DATABASE):
        return Misconfigured(f"{place} has no tables for this namespace. Run `ackline init`.")
    if code in (_NO_COLUMN, _NO_INDEX):
        return Misconfigured(f"{place} has tables older than this version of Ackline. Run `ackline init`.")
    if code in _ACCESS_DENIED:
        return Misconfigured(f"{place} denies access. Check the account and database in ACKLINE_MYSQL_URL.")
    if code in READ_ONLY:
        return ReadOnly(f"{place} is read-only. Make it writable, or point ACKLINE_MYSQL_URL at the primary.")
    if code == _TLS_REQUIRED:
        return Misconfigured(f"{place} requires TLS. Remove ssl_disabled from ACKLINE_MYSQL_URL.")
    if getattr(error.__cause__, "verify_code", None) in _WRONG_NAME:
        return Misconfigured(
            f"TLS to {place} failed: its certificate is for another name. Use that name in "
            "ACKLINE_MYSQL_URL, or add ssl_verify_identity=false to check the authority alone."
        )
    if code == _TLS or isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return Misconfigured(
            f"TLS to {place} failed. Check ssl_ca, ssl_cert and ssl_key in ACKLINE_MYSQL_URL."
        )
    if code < 1000 or code in _CLIENT_ERRORS or code == _TIMEOUT:
        cause = getattr(error.__cause__, "strerror", None) or getattr(error, "msg", None) or str(error)
        return Unavailable(
            f"cannot reach {place} ({str(cause).strip().partition('. ')[0].splitlines()[0]}). "
            "Check ACKLINE_MYSQL_URL, or run `ackline servers up` for a local one."
        )
    if code in _PASSING:
        return Unavailable(f"{place} answered: {error}")
    return Misconfigured(f"{place} refuses a statement: {error}. Run `ackline doctor`.")
