import pytest

from ddbmigrate.connectors.files import scratch
from ddbmigrate.connectors.files.formats import delimited, json_files, xml_files
from tests.files.reading import parquet_bytes, read, write


@pytest.fixture
def load(tmp_path):
    """Writes content to a file and reads its one table."""
    return lambda content, name="t.csv", **options: read(write(tmp_path / name, content), **options)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a small file take the paths of a large one: many blocks, each typed alone and spilled to disk."""
    for module in (delimited, json_files, xml_files):
        monkeypatch.setattr(module, "BLOCK_BYTES", 37)
    monkeypatch.setattr("ddbmigrate.connectors.files.formats.headers.SAMPLE_ROWS", 3)
    monkeypatch.setattr("ddbmigrate.connectors.files.scanning.SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 0)


@pytest.fixture(scope="package")
def bucket():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        backend.create_bucket("data", "us-east-1")
        for number in range(1100):
            backend.put_object("data", f"many/{number}.csv", f"n\n{number}\n".encode())
        backend.put_object("data", "deep/x/t.parquet", parquet_bytes())
        backend.put_object("data", "deep/x/_SUCCESS", b"")
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        yield {"endpoint": endpoint, "access_key": "id", "secret_key": "hunter2", "region": "us-east-1"}
        server.stop()
        backend.reset()  # a worker that comes back to this package sets the fixture up again
