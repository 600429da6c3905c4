import pytest

from ortwatch.db.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return str(tmp_path / "history.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def database(location):
    return Database(location)
