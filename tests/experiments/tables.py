"""Large simulated experiments, written as Parquet straight from NumPy's arrays."""

import json
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet

from tests.experiments.events import START, ask

DAY = 86_400
EVEN = {"off": 1, "on": 1}


class Tables:
    """Users are numbers, and times are seconds from the start. Each call writes one file."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._files = 0

    def expose(self, users, is_on, at=0, flag="f", units=None, groups=None, weights=EVEN):
        """`groups` become the attribute `group`."""
        said = {"reason": "SPLIT", "weights": weights}
        assignments = [json.dumps(said)] * len(users)
        if units is not None:
            assignments = [json.dumps(said | {"unit": f"o{unit}"}) for unit in units]
        if groups is not None:
            texts = {g: json.dumps(said | {"attributes": {"group": int(g)}}) for g in set(groups)}
            assignments = [texts[group] for group in groups]
        variants = numpy.where(is_on, "on", "off")
        self._write("feature", flag, users, at, variation=variants, assignment=assignments)

    def track(self, name, users, at=1, values=1):
        values = numpy.broadcast_to(values, len(users)).astype(float)
        self._write("tracking", name, users, at, value=values)

    def ask(self, metrics, **options):
        return ask(self.folder, metrics, **options)

    def _write(self, kind, key, users, at, **columns):
        times = (START.timestamp() + numpy.broadcast_to(at, len(users))) * 1000
        table = pyarrow.table(
            {
                "kind": pyarrow.repeat(kind, len(users)),
                "key": pyarrow.repeat(key, len(users)),
                "userKey": pyarrow.array(users).cast("string"),
                "creationDateMs": times.astype("int64"),
                **columns,
            }
        )
        self._files += 1
        pyarrow.parquet.write_table(table, self.folder / f"{self._files}.parquet")
