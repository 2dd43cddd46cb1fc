"""Where systemd reads the settings file differently from Ackline, doctor names the line."""

import ctypes
import os
import re
from glob import glob
from itertools import takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ackline.admin.doctor import examine
from ackline_core.env_file import read_as_systemd


@pytest.fixture
def problems(tmp_path, monkeypatch):
    """Run doctor on a settings file that names no server, and return what it finds wrong with the file."""
    for name in [name for name in os.environ if name.startswith("ACKLINE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ACKLINE_ENV_FILE", str(tmp_path / "env"))

    def run(content):
        (tmp_path / "env").write_bytes(content)
        return [one for one in examine() if one.subject.startswith("settings") and one.level != "ok"]

    return run


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"# note\n\nexport ACKLINE_API_TOKEN=secret\n", 3, "`export`"),
        (b"ACKLINE_API_TOKEN=secret\\1\n", 1, "single quotes"),
        (b'A=1,\\\n2\nACKLINE_API_TOKEN="secret\\$1"\n', 3, "single quotes"),
        (b"\xef\xbb\xbfACKLINE_API_TOKEN=secret\n", 1, "byte order mark"),
        (b"# note \\\nACKLINE_API_TOKEN=secret\n", 2, "the line before"),
        (b"ACKLINE_API_TOKEN=secret\\\r\nsecret==\r\n", 1, "Windows"),
        (b'ACKLINE_API_TOKEN="secret" # note\n', 1, "after the closing quote"),
        (b"ACKLINE_API_TOKEN=secret\xe9\n", 1, "UTF-8"),
    ],
)
def test_doctor_names_the_line_and_the_cause_but_not_the_value(problems, tmp_path, content, line, cause):
    found = problems(content)
    assert found, "doctor said nothing"
    assert found[0].level == "warning"
    assert found[0].message.startswith(f"line {line} of {tmp_path / 'env'} (ACKLINE_API_TOKEN): ")
    assert cause in found[0].message
    assert "secret" not in str(found)


def test_a_file_that_both_read_alike_passes(problems, request):
    assert problems(b" A = p#ss$1 \r\nB=\"two words\"\n;note\nC=\nD=1,\\\n2\nE='a\\b'\nF=it's\n") == []
    assert (
        problems((request.config.rootpath / "systemd/env.example").read_bytes().replace(b"ACKLINE_", b"X_"))
        == []
    )


def test_a_difference_is_an_error_in_the_file_that_the_units_read(problems, tmp_path, monkeypatch):
    monkeypatch.setattr("ackline.admin.doctor.UNITS_ENV_FILE", tmp_path / "env")
    assert [one.level for one in problems(b"export ACKLINE_PREFETCH=1\n")] == ["error"]


@pytest.fixture(scope="module")
def systemd_reads(tmp_path_factory):
    """Read a text with systemd's own parser."""
    libraries = glob("/usr/lib/*/systemd/libsystemd-shared-*.so")
    if not libraries:
        pytest.skip("systemd is not installed")
    systemd, file = ctypes.CDLL(libraries[0]), tmp_path_factory.mktemp("systemd") / "env"

    def read(text):
        file.write_bytes(text.encode())
        found = ctypes.POINTER(ctypes.c_char_p)()
        assert systemd.load_env_file(None, bytes(file), ctypes.byref(found)) >= 0
        pairs = [entry.decode().split("=", 1) for entry in takewhile(bool, found)] if found else []
        # The service manager then drops the names that are not valid.
        return {name: value for name, value in pairs if re.fullmatch(r"[A-Za-z_]\w*", name)}

    return read


PIECES = st.sampled_from(["\nA=", "\nB =", "\nexport C=", "x", *" \t\r\n\\\\\"'$#;="])


@settings(max_examples=500)
@given(st.lists(PIECES, min_size=4, max_size=16).map("".join))
def test_our_model_of_systemd_agrees_with_systemd(systemd_reads, text):
    # Versions of systemd differ on a backslash in a comment.
    text = re.sub(r"[#;][^\r\n]*", lambda comment: comment[0].replace("\\", ""), text)
    assert read_as_systemd(text) == systemd_reads(text)
