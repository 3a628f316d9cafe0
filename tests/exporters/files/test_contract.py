import pytest

from aioopenfeature.exporters import FileExporter
from tests.exporters.contract import ExporterContract, Harness
from tests.exporters.files.support import STORED_AS, full_disk, rows


class TestFileExporter(ExporterContract):
    @pytest.fixture
    def harness(self, tmp_path, options):
        return Harness(
            FileExporter(tmp_path, **options),
            lambda: rows(tmp_path),
            outage=full_disk,
            stored_as=STORED_AS[options["format"]],
            idempotent=True,
        )
