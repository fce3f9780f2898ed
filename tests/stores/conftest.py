import os
import shutil
import socket
import subprocess
import threading
import time

import pytest
import redis

from benchmarks.virtual_fleet import VirtualFleet
from gemini_quota._pool import heartbeat
from gemini_quota.testing import Conditions
from tests import traffic
from tests.stores.fleet import Fleet


@pytest.fixture(autouse=True)
def no_heartbeat_outlives_its_test(monkeypatch):
    """A beat that is under way would put its records back, and later warn in another test's log."""
    beating, refresh = threading.RLock(), heartbeat.refresh

    def beat():
        with beating:
            refresh()

    monkeypatch.setattr(heartbeat, "refresh", beat)
    yield
    with beating:
        heartbeat.records.clear()


class RedisServer:
    def __init__(self, folder, *settings, sentinel=False):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        (folder := folder / str(self.port)).mkdir()
        settings = f"port {self.port}", "bind 127.0.0.1", f"dir {folder}", *settings
        (file := folder / "redis.conf").write_text("\n".join(settings))
        self._command = ["redis-server", file, *(["--sentinel"] if sentinel else ["--save", ""])]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        raise TimeoutError("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start_redis(tmp_path):
    """Starts a server with these lines in its configuration."""
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip)("needs redis-server")
    servers = []

    def start(*settings, **options):
        servers.append(server := RedisServer(tmp_path, *settings, **options))
        server.start()
        return server

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def fleet(clean_environment, url, monkeypatch):
    with traffic.project() as project, (workers := VirtualFleet(url)).installed():
        project.gemini.conditions = {"*": Conditions(spread=0, thinking_tokens=4_000)}
        yield Fleet(project, workers, url, monkeypatch)


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger/quota.db"
    return request.getfixturevalue("redis_server").url
