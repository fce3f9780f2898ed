import os
import shutil
import socket
import subprocess
import threading
import time

import pytest
import redis

from gemini_quota._pool import heartbeat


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
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._folder = folder

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(
            ["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL
        )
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
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip)("needs redis-server")
    server = RedisServer(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger/quota.db"
    return request.getfixturevalue("redis_server").url
