import json
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext

import msgpack
import numpy as np
import pytest
import zstandard
from matplotlib.image import imread
from pydantic import ValidationError

from ackline.analysis import BadInput
from ackline.analysis.eeg import read_waves
from ackline.analysis.eeg.method import BANDS
from ackline.analysis.eeg.overview import write_overview
from ackline.analysis.eeg.pipeline import analyze
from ackline.cli import main
from ackline.cli.eeg import save_plot, show_overview
from ackline.consumer.jobs.eeg import EegParams, eeg
from ackline_core.errors import Rejected
from ackline_core.storage import TransferInterrupted
from tests.analysis.eeg.files import Signal, alpha, edf, noise, sine


@pytest.fixture
def ackline(tmp_path, monkeypatch, capsys):
    """Run `ackline analyze` on these bytes; give the exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(data, *options, file="in.edf"):
        (tmp_path / "in.edf").write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["ackline", "analyze", file, *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


class LocalJob:
    """The public Job interface, over a folder in place of S3."""

    stage = staticmethod(nullcontext)

    def __init__(self, folder, data, **params):
        self.params, self.data, self.workdir = {"key": "in.edf", **params}, data, folder
        self.saved, self.fractions = [], []

    def download(self, key, bucket, max_bytes):
        (self.workdir / key).write_bytes(self.data)
        return self.workdir / key

    def save(self, path):
        self.saved.append(shutil.copy(path, path.with_name(f"saved-{path.name}")).name)

    def progress(self, fraction, message):
        self.fractions.append(fraction)


def unpack(path):
    with zstandard.open(path) as stream:
        return msgpack.unpackb(stream.read())


def test_analyze_prints_the_overview_that_it_saves(ackline, tmp_path):
    status, out, _ = ackline(edf(alpha(), alpha("O2")), "--json", "--save", "a/b", "--channels", " O2,")
    assert status == 0
    assert json.loads(out) == unpack(tmp_path / "a/b/overview.msgpack.zst")
    assert [channel["label"] for channel in json.loads(out)["channels"]] == ["O2"]
    assert sorted(path.name for path in (tmp_path / "a/b").iterdir()) == [
        "overview.msgpack.zst",
        "waves.msgpack.zst",
    ]


def test_the_table_shows_powers_skips_and_warnings_and_keeps_labels_as_text(ackline):
    _, out, _ = ackline(edf(alpha("[red]\x1b[2J\nO1"), alpha("ECG"), records=3))
    row = " ".join(out.splitlines()[9].split())
    assert row == "[red]\ufffd[2J O1 100% 0.0 0% 0.0 0% 200 100% 0.0 0% 0.0 0% 10.00 good"
    assert "skipped ECG: its label says that it is ECG" in out
    assert "warning: the header promises 3 records" in out


@pytest.mark.parametrize(
    ("data", "options", "file", "cause"),
    [
        (b"", [], "in.edf", "the file is empty"),
        (b"", [], "absent.edf", "cannot read absent.edf: No such file"),
        (b"", [], ".", "not a regular file"),
        (edf(alpha()), ["--save", "in.edf"], "in.edf", "cannot write to in.edf"),
        (edf(alpha()), ["--plot", "in.edf/a.png"], "in.edf", "cannot draw"),
    ],
    ids=["empty", "missing", "folder", "bad --save", "bad --plot"],
)
def test_a_failure_is_one_line_and_exit_status_one(ackline, data, options, file, cause):
    status, out, err = ackline(data, *options, file=file)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err


def test_the_output_leads_with_the_session(ackline):
    _, out, _ = ackline(edf(alpha(), Signal(np.zeros(2560), "O2")))
    assert out.splitlines()[0] == "Session: good, 20 s of clean signal from O1"
    assert out.splitlines()[3].split() == ["alpha", "100%", "200", "µV²,", "peak", "at", "10", "Hz"]
    assert ackline(edf(Signal(np.zeros(2560))))[1].startswith("Session: unusable.")


def test_the_table_marks_a_good_channel_that_is_not_in_the_session(ackline):
    _, out, _ = ackline(edf(alpha(), alpha("E1"), Signal(np.zeros(2560), "O2")))
    lines = out.splitlines()
    assert lines[0] == "Session: good, 20 s of clean signal from O1"
    assert [line.rpartition("  ")[2] for line in lines[9:12]] == ["good", "good, left out", "unusable"]


def test_an_overview_that_does_not_mark_its_sessions_channels_still_prints(tmp_path, capsys):
    (tmp_path / "in.edf").write_bytes(edf(alpha()))
    stored = analyze(tmp_path / "in.edf", tmp_path)
    del stored["channels"][0]["in_session"]
    show_overview(stored)
    assert capsys.readouterr().out.endswith("10.00  good\n")


def test_an_overview_without_session_or_quality_still_prints_and_plots(tmp_path, capsys):
    (tmp_path / "in.edf").write_bytes(edf(alpha()))
    stored = analyze(tmp_path / "in.edf", tmp_path)
    del stored["session"], stored["channels"][0]["quality"], stored["channels"][0]["in_session"]
    write_overview(stored, tmp_path / "overview.msgpack.zst")

    show_overview(stored)
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "channel usable delta theta alpha beta gamma peak",
        "O1 100% 0.0 0% 0.0 0% 200 100% 0.0 0% 0.0 0% 10.00",
    ]
    save_plot(tmp_path, tmp_path / "out.png")
    pixels = np.rint(imread(tmp_path / "out.png")[..., :3] * 255)
    assert (pixels == (0xEE, 0x77, 0x33)).all(axis=2).mean() > 0.05


def test_an_empty_list_of_channels_is_wrong_usage(ackline):
    assert ackline(edf(alpha()), "--channels", ",")[0] == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (edf(alpha(r"$\oops$枕"), alpha("_"), onsets=[*range(10), *range(30, 40)]), (0xEE, 0x77, 0x33)),
        (edf(Signal(np.zeros(40), per_record=10)), (0x33, 0x44, 0x66)),
    ],
    ids=["alpha, with a gap and odd labels", "flat, short and slow"],
)
def test_the_picture_shows_what_was_found(ackline, tmp_path, data, colour):
    assert ackline(data, "--plot", "out.png")[0] == 0
    pixels = np.rint(imread(tmp_path / "out.png")[..., :3] * 255)
    assert (pixels == colour).all(axis=2).mean() > 0.05


def test_waves_can_be_decoded_from_the_documented_layout_alone(tmp_path):
    (tmp_path / "in.edf").write_bytes(edf(Signal(sine(10, 20, 600))))
    analyze(tmp_path / "in.edf", tmp_path)
    document = unpack(tmp_path / "waves.msgpack.zst")
    assert list(document) == ["format", "channels", "pieces"]
    rates = {"delta": 10, "theta": 18, "alpha": 28, "beta": 64, "gamma": 96}
    assert document["channels"] == [{"label": "O1", "rate_hz": rates}]
    piece = document["pieces"][1]
    uv = np.frombuffer(piece["bands"]["alpha"]["samples"], "<i2")[:100] * piece["bands"]["alpha"]["scale_uv"]
    assert uv == pytest.approx(
        20 * np.sin(2 * np.pi * 10 * (piece["start_s"] + np.arange(100) / 28)), abs=0.1
    )


def test_format_one_stays_readable_and_a_later_format_is_refused(tmp_path):
    def piece(start_s, samples):
        bands = {"delta": {"scale_uv": 0.5, "samples": samples}}
        place = {"channel": 0, "stretch": 0, "start_s": start_s, "offset_s": start_s}
        return place | {"rejected": [[start_s, start_s + 4, "flat"]], "bands": bands, "added_later": 1}

    channels = [{"label": "O1", "rate_hz": {"delta": 10.0}}]
    document = {"format": 1, "channels": channels, "pieces": [piece(0, b"\2\0\0\xff"), piece(0.2, b"\6\0")]}
    (tmp_path / "waves").write_bytes(zstandard.compress(msgpack.packb(document)))
    [waves] = read_waves(tmp_path / "waves")
    assert (waves.label, list(waves.uv["delta"]), list(waves.times("delta"))) == (
        "O1",
        [1, -128, 3],
        [0, 0.1, 0.2],
    )
    assert waves.rejected == [(0, 4, "flat"), (0.2, 4.2, "flat")]

    (tmp_path / "waves").write_bytes(zstandard.compress(msgpack.packb(document | {"format": 2})))
    with pytest.raises(BadInput, match="format 2; upgrade"):
        list(read_waves(tmp_path / "waves"))


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-50], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: b"text"]
)
def test_a_damaged_waves_file_is_refused(tmp_path, spoil):
    (tmp_path / "in.edf").write_bytes(edf(alpha()))
    analyze(tmp_path / "in.edf", tmp_path)
    (tmp_path / "bad").write_bytes(spoil((tmp_path / "waves.msgpack.zst").read_bytes()))
    with pytest.raises(BadInput, match="damaged or cut off"):
        list(read_waves(tmp_path / "bad"))


def test_the_job_saves_both_outputs_and_sums_up_512_channels_briefly(tmp_path):
    job = LocalJob(tmp_path, edf(*[Signal(sine(10, 20, 4))] * 512, records=0), rejection=False)
    summary = eeg(job)
    assert sorted(job.saved) == ["saved-overview.msgpack.zst", "saved-waves.msgpack.zst"]
    assert unpack(tmp_path / "saved-overview.msgpack.zst")["rejection"] is False
    assert (summary["channels"], summary["warnings"], job.fractions[-1]) == (512, ["record_count"], 1)
    assert summary["power_uv2"]["alpha"] == pytest.approx(200, rel=0.01)
    assert len(json.dumps(summary, allow_nan=False)) < 1000


@pytest.mark.parametrize("failing", ["overview.msgpack.zst", "waves.msgpack.zst"])
def test_the_uploads_overlap_and_a_failure_of_either_fails_the_job_and_leaves_no_thread(tmp_path, failing):
    job, both, threads = LocalJob(tmp_path, edf(alpha())), threading.Barrier(2), set(threading.enumerate())

    def save(path):
        both.wait(30)
        if path.name == failing:
            raise TransferInterrupted("cut")

    job.save = save
    with pytest.raises(TransferInterrupted):
        eeg(job)
    assert set(threading.enumerate()) <= threads


def test_large_outputs_are_uploaded_one_after_the_other(tmp_path, monkeypatch):
    monkeypatch.setattr("ackline.consumer.jobs.eeg._OVERLAP_BYTES", 0)
    job, threads = LocalJob(tmp_path, edf(alpha())), []
    job.save = lambda path: threads.append(threading.current_thread())
    eeg(job)
    assert threads == [threading.current_thread()] * 2


@pytest.mark.parametrize(
    "other", [Signal(sine(6, 40) + sine(50, 500), "O2"), Signal(sine(2, 15), "E1")], ids=["hum", "eye lead"]
)
def test_the_summary_leads_with_the_session_and_its_own_powers_are_the_same(tmp_path, other):
    summary = eeg(LocalJob(tmp_path, edf(alpha(), other)))
    session = unpack(tmp_path / "overview.msgpack.zst")["session"]
    del session["series"]
    assert next(iter(summary.items())) == ("session", session)
    assert summary["power_uv2"]["alpha"] == pytest.approx(200, rel=0.01)
    assert (summary["power_uv2"], summary["relative"]) == (session["power_uv2"], session["relative"])


def test_the_summary_of_an_unusable_session_has_no_powers(tmp_path):
    summary = eeg(LocalJob(tmp_path, edf(Signal(noise(5)))))
    assert summary["session"]["quality"] == "unusable"
    assert summary["power_uv2"] == summary["relative"] == dict.fromkeys(BANDS)


def test_the_job_rejects_a_bad_file_with_its_cause(tmp_path):
    with pytest.raises(Rejected, match="no channel Cz"):
        eeg(LocalJob(tmp_path, edf(alpha()), channels=["Cz"]))


@pytest.mark.parametrize("params", [{}, {"key": ""}, {"key": "a", "channels": []}, {"key": "a", "reject": 1}])
def test_the_job_refuses_wrong_parameters(params):
    with pytest.raises(ValidationError):
        EegParams.model_validate(params)


def test_the_job_type_and_the_table_load_without_numpy():
    code = "import sys; sys.modules['numpy'] = None; import ackline.consumer.jobs.eeg, ackline.cli.eeg"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_analysis_imports_neither_scipy_nor_pyedflib():
    code = "import sys; sys.modules.update(scipy=None, pyedflib=None); import ackline.analysis.eeg.pipeline"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
