import pytest

from pages import Server, copy_pictures


@pytest.fixture
def photos(tmp_path, sketches):
    return copy_pictures(sketches, tmp_path / "photos")


@pytest.fixture
def serve(photos, tmp_path):
    """Starts `cliptune label photos --output mine`, and kills it after the test."""
    servers = []

    def start(*flags):
        servers.append(Server(photos, tmp_path / "mine", *flags))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
