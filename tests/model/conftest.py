import pytest

from aioopenfeature._model.log import value_warnings


@pytest.fixture(autouse=True)
def _every_warning_is_new():
    """Warnings about values are limited in rate for the whole process."""
    value_warnings.reset()
