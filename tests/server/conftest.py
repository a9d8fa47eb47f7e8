import pytest
from server.servers import in_thread
from support import embeddings

import bitsieve
from bitsieve.client import Client


@pytest.fixture
def rows():
    return embeddings(3000, 32)


@pytest.fixture
def index(tmp_path, rows):
    records = [{"group": row % 5} for row in range(len(rows))]
    with bitsieve.build(tmp_path / "docs.idx", rows, metadata=records, model="old", threads=1) as index:
        yield index


@pytest.fixture
def http(index):
    with in_thread(index) as http:
        yield http


@pytest.fixture
def client(http):
    with Client(str(http.base_url)) as client:
        yield client
