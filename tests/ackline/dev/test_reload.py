import os
import subprocess
import sys

from ackline.dev.reload import reloading
from tests.support.service import is_gone, until

JOBS = """
from ackline import job_type
from shop.prices import PRICE

job_type("price")(lambda job: {"price": PRICE})
"""


def test_worker_follows_the_code_and_outlasts_a_broken_module(service, tmp_path_factory, monkeypatch):
    (package := tmp_path_factory.mktemp("elsewhere") / "shop").mkdir()
    (package / "jobs.py").write_text(JOBS)
    (prices := package / "prices.py").write_text("PRICE = 1")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.chdir(service.folder)
    env = service.env | {"PYTHONPATH": f"{service.env['PYTHONPATH']}:{package.parent}"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    command, workers = [sys.executable, "-m", "ackline", "worker", "-c1", "--import", "shop.jobs"], []

    def start():
        workers.append(subprocess.Popen(command, env=env))
        return workers[-1]

    def price():
        return service.finish(service.jobs.submit("price")).summary["price"]

    service.recorder()
    with reloading(start, ["shop.jobs"]):
        until(lambda: service.db.rows("SELECT 1 FROM ackline_type_states WHERE name = 'price'"))
        assert price() == 1

        # The size and the second stay the same, so Python would take its old bytecode for fresh.
        saved_ns = prices.stat().st_mtime_ns ^ 1
        (edit := package / "prices.new").write_text("PRICE = 2")
        os.utime(edit, ns=(saved_ns, saved_ns))
        edit.replace(prices)
        until(lambda: len(workers) == 2)
        assert price() == 2

        prices.write_text("PRICE = (")
        until(lambda: workers[-1].returncode == 1)
        waiting = service.jobs.submit("price")
        prices.write_text("PRICE = 3")
        assert service.finish(waiting).summary == {"price": 3}
    assert all(is_gone(worker.pid) for worker in workers)
