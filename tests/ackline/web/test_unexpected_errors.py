"""A bug, or a library that does not fit, leaves a line in the web server's log wherever it strikes."""

import pytest

from tests.ackline.web.site import Site

BREAK = """
import ackline, fastapi

def broken(*args, **options):
    raise ZeroDivisionError("patient " + "Ada")

{} = broken
"""


@pytest.mark.parametrize("part", ["ackline.Publisher.list", "fastapi.FastAPI.build_middleware_stack"])
def test_an_unexpected_error_is_logged_once_with_its_place_and_without_its_text(service, part):
    (service.folder / "sitecustomize.py").write_text(BREAK.format(part))
    site = Site(service, PYTHONPATH=f"{service.env['PYTHONPATH']}:{service.folder}")
    try:
        assert site.get("/v1/jobs").status_code == 500
    finally:
        site.close()
    [line] = site.daemon.events("a request failed")
    assert line["error"] == "ZeroDivisionError"
    assert "in broken" in line["stack"]
    assert "patient Ada" not in site.daemon.log.read_text()
