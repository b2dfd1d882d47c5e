import pytest


@pytest.fixture
def save(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return save
