"""Which of a job's log records are shown. Logging is set up for a whole process, so this starts one."""

import subprocess
import sys

JOB = """
import logging, httpx
from ackline.consumer.child.main import show_info_logs

show_info_logs()
logging.getLogger("shop").info("calling")
client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)), trust_env=False)
client.get("https://bank.invalid/pay?token=secret")
"""


def test_jobs_own_info_is_shown_but_not_the_urls_that_it_requests():
    done = subprocess.run([sys.executable, "-c", JOB], capture_output=True, text=True, check=True)
    assert done.stderr == "INFO:shop:calling\n"
