"""Real server processes on loopback."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

import fhe_gpu as fhe


class Served:
    """``fhe-gpu serve`` of a program, with its file, its keys and its log in a folder."""

    def __init__(self, program, folder, device, *options, token=None):
        program.save(folder / "program.fhe")
        self.program, self.token, self.store, self.log = (
            program,
            token,
            folder / "keys",
            folder / "log",
        )
        self._command = [sys.executable, "-m", "fhe_gpu.cli", "serve", folder / "program.fhe"]
        self._command += ["--device", device, "--store", self.store, "--allow-insecure", *options]
        self.start(0)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def start(self, port):
        environment = os.environ | {"FHE_GPU_THREADS": "1"}
        environment |= {"FHE_GPU_TOKEN": self.token} if self.token else {}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._command, "--port", str(port)],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        found = re.search(r"http://127\.0\.0\.1:(\d+)", self.process.stdout.readline())
        assert found, self.log.read_text()
        self.url, self.port = found[0], int(found[1])

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.http.close()
        self.kill()

    def client(self, **options):
        return fhe.serving.Client(self.url, **{"token": self.token, "security": None} | options)

    def status(self):
        return self.http.get("/v1/status").json()

    def wait_for(self, **wanted):
        for _ in range(3000):
            if wanted.items() <= (status := self.status()).items():
                return
            time.sleep(0.02)
        raise AssertionError(f"{status} never came to have {wanted}")

    @contextmanager
    def begun(self, method, path, ticket, length, start=b""):
        """A request of which only the start of the body has been sent."""
        headers = {"Host": "127.0.0.1", "X-Ticket": ticket, "Content-Length": length}
        headers |= {"Authorization": f"Bearer {self.token}"}
        lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall("\r\n".join(lines).encode() + start)
            yield connection


def status_on(connection):
    with connection.makefile("rb") as file:
        return int(file.readline().split()[1])
