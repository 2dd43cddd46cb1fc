"""A user's backend, written against the released docs. It answers one call for each line of JSON."""

import hashlib
import json
import pickle
import sys
import tempfile
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import mysql.connector

import ackline


class Backend(ackline.Publisher):
    def submit_in_transaction(self, mysql_url, *args):
        """Such a job stays in the outbox until a recorder sends it."""
        url = urlsplit(mysql_url)
        account = {"user": url.username, "password": url.password, "database": url.path[1:]}
        with mysql.connector.connect(host=url.hostname, port=url.port, use_pure=True, **account) as db:
            job = self.submit(*args, connection=db)
            db.commit()
        return job

    def submit_after_group(self, type, whole_group):
        return self.submit(type, depends_on=ackline.WholeGroup(**whole_group))

    def waves(self, id):
        """What `read_waves` makes of an EEG job's output, with a digest in place of each band's samples."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "waves.msgpack.zst")
            path.write_bytes(self.result(id, path.name))
            return [
                {"label": waves.label, "rate_hz": waves.rate_hz, "rejected": waves.rejected}
                | {band: hashlib.sha256(uv.tobytes()).hexdigest() for band, uv in waves.uv.items()}
                for waves in ackline.read_waves(path)
            ]

    def pickled(self):
        """Every record and an error, as a cache would keep them."""
        return pickle.dumps((self.list(), ackline.InvalidJob("wrong", "owner")))

    def unpickled(self, data):
        records, error = pickle.loads(bytes.fromhex(data))
        assert all(isinstance(record, ackline.Record) for record in records)
        assert all(vars(record).keys() == ackline.Record.model_fields.keys() for record in records)
        assert isinstance(error, ackline.InvalidJob)
        return records, str(error), error.field


def plain(value):
    return value.hex() if isinstance(value, bytes) else value.model_dump(mode="json")


with Backend.from_env() as backend:
    for line in sys.stdin:
        method, args, options = json.loads(line)
        try:
            answer = json.dumps({"returned": getattr(backend, method)(*args, **options)}, default=plain)
        except Exception:
            answer = json.dumps({"raised": traceback.format_exc()})
        print(answer, flush=True)
