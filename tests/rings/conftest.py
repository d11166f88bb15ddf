import pytest

from gpupca import rings


@pytest.fixture
def read_text(tmp_path):
    def read(text, name="site.rwl", **settings):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return rings.read(path, **settings)

    return read


@pytest.fixture(scope="session")
def stand():
    return rings.synthetic_stand(3)
