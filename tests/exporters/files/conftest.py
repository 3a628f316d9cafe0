import pytest

from tests.exporters.files.stores import azure, gcs, s3, store  # noqa: F401
from tests.exporters.files.support import FORMATS, TEXT, needs_parquet


@pytest.fixture(params=FORMATS)
def options(request):
    """Each format, with and without gzip."""
    if request.param == "parquet":
        needs_parquet()
    return FORMATS[request.param]


@pytest.fixture(params=TEXT)
def text_options(request):
    """Each format whose files grow."""
    return TEXT[request.param]
