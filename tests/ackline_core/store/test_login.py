"""Logging in to a real MySQL server, with TLS and without."""

from contextlib import closing

import pytest
import trustme

from ackline import AcklineError, Unavailable
from tests.support.proxy import Proxy

pytestmark = pytest.mark.process_control


def is_encrypted(db):
    [(_, cipher)] = db.rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    return bool(cipher)


def save(pem, path):
    pem.write_to_path(path)
    return str(path)


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def certify(own_mysql, authority, tmp_path):
    """Give the server a certificate for a name, and return the file of the authority that signed it."""

    def install(name):
        certificate, ca = authority.issue_cert(name), save(authority.cert_pem, tmp_path / "ca.pem")
        own_mysql.set(
            ssl_ca=ca,
            ssl_cert=save(certificate.cert_chain_pems[0], tmp_path / "server.pem"),
            ssl_key=save(certificate.private_key_pem, tmp_path / "server.key"),
        )
        return ca

    return install


@pytest.fixture
def other_ca(tmp_path):
    return save(trustme.CA().cert_pem, tmp_path / "other.pem")


@pytest.fixture
def proxy(own_mysql):
    """A way to the server that goes silent if the password passes through it in clear."""
    with closing(Proxy(own_mysql.url)) as proxy:
        proxy.silence_at(own_mysql.password.encode())
        yield proxy


def test_tls_is_used_whenever_the_server_offers_it(own_mysql):
    assert is_encrypted(own_mysql.database())


def test_a_certificate_from_the_right_authority_for_the_right_name_is_accepted(own_mysql, certify):
    assert is_encrypted(own_mysql.database(f"{own_mysql.url}?ssl_ca={certify('127.0.0.1')}"))


def test_a_certificate_for_another_name_is_refused(own_mysql, certify):
    with pytest.raises(Unavailable, match=r"TLS .* another name.*ssl_verify_identity=false"):
        own_mysql.database(f"{own_mysql.url}?ssl_ca={certify('other.test')}").run("DO 0")


@pytest.mark.parametrize("more", ["", "&ssl_verify_identity=false"])
def test_a_certificate_from_an_unknown_authority_is_refused(own_mysql, certify, other_ca, more):
    certify("127.0.0.1")
    with pytest.raises(Unavailable, match=r"TLS .* ssl_ca"):
        own_mysql.database(f"{own_mysql.url}?ssl_ca={other_ca}{more}").run("DO 0")


def test_mysqls_self_made_certificate_passes_the_check_of_the_authority_alone(own_mysql):
    url = f"{own_mysql.url}?ssl_ca={own_mysql.data_dir / 'ca.pem'}"
    assert is_encrypted(own_mysql.database(f"{url}&ssl_verify_identity=false"))
    with pytest.raises(Unavailable, match="TLS"):
        own_mysql.database(url).run("DO 0")


def test_the_systems_authorities_count_only_when_the_name_is_checked(
    own_mysql, certify, other_ca, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", certify("127.0.0.1"))
    url = f"{own_mysql.url}?ssl_ca={other_ca}"
    assert is_encrypted(own_mysql.database(url))
    with pytest.raises(Unavailable, match="TLS"):
        own_mysql.database(f"{url}&ssl_verify_identity=false").run("DO 0")


def test_a_server_without_tls_is_refused_when_an_authority_is_named(own_mysql, other_ca):
    own_mysql.set(tls_version="")
    with pytest.raises(Unavailable, match="TLS"):
        own_mysql.database(f"{own_mysql.url}?ssl_ca={other_ca}").run("DO 0")


def test_a_client_certificate_is_presented(own_mysql, certify, authority, tmp_path):
    own_mysql.run("CREATE USER certified IDENTIFIED BY %s REQUIRE X509", own_mysql.password)
    url = f"{own_mysql.url.replace('//app:', '//certified:')}?ssl_ca={certify('127.0.0.1')}"
    with pytest.raises(Unavailable, match="denies access"):
        own_mysql.database(url).run("DO 0")
    both = save(authority.issue_cert("client.test").private_key_and_cert_chain_pem, tmp_path / "client.pem")
    assert is_encrypted(own_mysql.database(f"{url}&ssl_cert={both}&ssl_key={both}"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("ssl_cert={file}", "ssl_cert and ssl_key"),
        ("ssl_key={file}", "ssl_cert and ssl_key"),
        ("ssl_cert={file}&ssl_key={file}", "ssl_cert and ssl_key"),
        ("ssl_ca=/dev/null", "ssl_ca"),
        ("ssl_ca=%00", "ssl_ca"),
        ("ssl_verify_identity=false", "needs ssl_ca"),
        ("ssl_ca={file}&ssl_verify_identity=perhaps", "true or false"),
        ("ssl_disabled=perhaps", "true or false"),
        ("ssl_ca=", "ssl_ca is empty"),
        ("ssl_ca", "ssl_ca is empty"),
        ("ssl_cert=&ssl_key=", "ssl_cert is empty"),
        ("ssl_ca={file}&ssl_disabled=true", "leaves ssl_ca unused"),
        ("ssl_cert={file}&ssl_key={file}&ssl_disabled=1", "leaves ssl_cert unused"),
        ("ssl_ca={file}&ssl_verify_identity=true&ssl_verify_identity=false", "two values"),
    ],
)
def test_tls_options_that_cannot_work_are_named(own_mysql, other_ca, options, cause):
    with pytest.raises(AcklineError, match=cause):
        own_mysql.database(f"{own_mysql.url}?{options.format(file=other_ca)}").run("DO 0")


@pytest.mark.parametrize("without_tls", ["client", "server"])
def test_a_first_login_without_tls_works_and_hides_the_password(own_mysql, proxy, without_tls):
    if without_tls == "server":
        own_mysql.set(tls_version="")
    own_mysql.run("FLUSH PRIVILEGES")  # This empties the server's login cache, as a restart does.
    url = proxy.url + ("?ssl_disabled=true" if without_tls == "client" else "")
    for _cache in ("cold", "warm"):
        assert not is_encrypted(own_mysql.database(url))
    assert not proxy.is_silent()


def test_a_wrong_password_is_not_sent_in_clear_either(own_mysql, proxy):
    url = proxy.url.replace(own_mysql.password, f"{own_mysql.password}-mistyped")
    with pytest.raises(Unavailable, match="denies access"):
        own_mysql.database(f"{url}?ssl_disabled=true").run("DO 0")
    assert not proxy.is_silent()


def test_the_login_without_tls_works_when_the_server_first_proposes_another_plugin(own_mysql, proxy):
    own_mysql.set(authentication_policy="*:sha256_password,,")
    own_mysql.run("FLUSH PRIVILEGES")
    assert not is_encrypted(own_mysql.database(f"{proxy.url}?ssl_disabled=true"))


def test_an_account_whose_plugin_needs_tls_is_told_so(own_mysql, proxy):
    own_mysql.run("CREATE USER old IDENTIFIED WITH sha256_password BY %s", own_mysql.password)
    url = proxy.url.replace("//app:", "//old:")
    with pytest.raises(Unavailable, match="sha256_password needs TLS"):
        own_mysql.database(f"{url}?ssl_disabled=true").run("DO 0")
    assert not proxy.is_silent()
    assert is_encrypted(own_mysql.database(url))


def test_a_server_that_insists_on_tls_is_named(own_mysql):
    own_mysql.set(require_secure_transport=1)
    with pytest.raises(Unavailable, match="Remove ssl_disabled"):
        own_mysql.database(f"{own_mysql.url}?ssl_disabled=true").run("DO 0")


@pytest.mark.parametrize("options", ["ssl_ca=", "ssl_ca={file}&ssl_disabled=true"])
def test_doctor_calls_an_authority_that_is_not_checked_an_error(own_mysql, doctor, other_ca, options):
    [(level, message)] = doctor(f"{own_mysql.url}?{options.format(file=other_ca)}")
    assert level == "error"
    assert "ACKLINE_MYSQL_URL is wrong" in message
