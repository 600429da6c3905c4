import pytest

from ortwatch.db.database import Database


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "history.db")


@pytest.fixture
def database(location):
    return Database(location)
