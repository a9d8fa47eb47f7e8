"""One real Ray of three nodes, on loopback, for all of these tests."""

import os
import shutil

import pytest
from cluster.corpus import PATIENT, documents, write_parts

import bitsieve
from bitsieve.cluster.runtime import PRIVATE_NODE, private_start


class Nodes:
    """A head that only coordinates, and two workers."""

    def __init__(self):
        import ray
        from ray.cluster_utils import Cluster

        health = {"initial_delay_ms": 0, "period_ms": 500, "failure_threshold": 4}
        settings = {f"health_check_{name}": value for name, value in health.items()}
        with private_start() as options:
            self.ray = Cluster()
            self.ray.add_node(num_cpus=0, memory=0, _system_config=settings, **self._node())
            for _ in range(2):
                self.ray.add_node(**self._node())
            ray.init(self.ray.address, log_to_driver=False, **options)

    def _node(self):
        return {"node_ip_address": "127.0.0.1", **PRIVATE_NODE, "resources": dict(PRIVATE_NODE["resources"])}

    def kill(self, node_id):
        """Kill a worker node without warning, and bring up another."""
        (node,) = (node for node in self.ray.worker_nodes if node.node_id == node_id)
        self.ray.remove_node(node, allow_graceful=False)
        self.ray.add_node(**self._node())


@pytest.fixture(scope="package")
def nodes():
    ray = pytest.importorskip("ray")
    before = dict(os.environ)
    started = Nodes()
    yield started
    ray.shutdown()
    started.ray.shutdown()
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


@pytest.fixture(scope="package")
def built(nodes, tmp_path_factory):
    """For tests that write nothing."""
    folder = tmp_path_factory.mktemp("built")
    source = write_parts(folder / "parts", documents(), 3)
    cluster = bitsieve.cluster.build(folder / "docs", source, shards=2, model="old", **PATIENT)
    yield cluster
    cluster.stop()


@pytest.fixture
def files(built, tmp_path):
    return shutil.copytree(built.path, tmp_path / "docs")


@pytest.fixture
def copy(files):
    cluster = bitsieve.cluster.open(files, **PATIENT)
    yield cluster
    cluster.stop()
