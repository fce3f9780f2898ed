"""Runs a Python script in a process of its own, from which only loopback can be reached.

Importing the frameworks takes several seconds, which is most of a short script's time. So each
script is forked from a server that has imported them, and nothing of this package.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_CHILD_PROCESS = Path(__file__).parent / "child_process"

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    [
        "genai_prices.data",
        "google.genai",
        "langchain.agents",
        "langchain_google_genai",
        "llama_index.core",
        "llama_index.embeddings.google_genai",
        "llama_index.llms.google_genai",
        "pytest",
    ]
)


class Program:
    """A running script, with the methods of `subprocess.Popen`. Use it in a `with` block."""

    def __init__(self, script, *arguments, cwd, env=os.environ):
        self._folder = TemporaryDirectory()
        errors, self._other_hosts = (Path(self._folder.name, name) for name in ("errors", "hosts"))
        errors.touch()
        self._other_hosts.touch()
        # The script's own subprocesses find the restriction to loopback through PYTHONPATH.
        path = os.pathsep.join(filter(None, [str(_CHILD_PROCESS), env.get("PYTHONPATH")]))
        env = {**env, "PYTHONPATH": path, "OTHER_HOSTS_LOG": str(self._other_hosts)}
        argv = list(map(str, (script, *arguments)))
        reader, writer = _server.Pipe(duplex=False)
        with reader, writer:
            self._process = _server.Process(target=_run, args=(argv, cwd, env, writer, errors))
            self._process.start()
            self.stdout, self.stderr = os.fdopen(os.dup(reader.fileno())), errors.open()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._folder, self.stdout, self.stderr:
            if self.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self.kill()
            self.wait()
            assert self._other_hosts.read_text() == ""

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()
        return self.returncode

    def communicate(self):
        output = self.stdout.read()
        self.wait()
        return output, self.stderr.read()

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()


def _run(argv, cwd, env, output, errors):
    """Make this fork look like `python script.py`."""
    gc.freeze()
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with output, errors.open("a") as error_file:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(error_file.fileno(), sys.stderr.fileno())
    multiprocessing.set_start_method(None, force=True)
    sys.argv = argv
    sys.path[:0] = [str(Path(argv[0]).resolve().parent), str(_CHILD_PROCESS)]
    runpy.run_path(str(_CHILD_PROCESS / "sitecustomize.py"))
    try:
        runpy.run_path(argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A process of multiprocessing's would skip them.
