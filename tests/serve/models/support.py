"""A real server on loopback and clients for it. The scripts that check serving use this too."""

import contextlib
import http.client
import http.server
import json
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from opweave.serve.models import protocol

HOST = "127.0.0.1"
SERVING = Path(__file__).parents[2] / "fixtures" / "models" / "serving"
PATIENCE = 120
_RESPONSES = {
    "Predict": protocol.PredictResponse,
    "Classify": protocol.ClassificationResponse,
    "Regress": protocol.RegressionResponse,
    "MultiInference": protocol.MultiInferenceResponse,
    "HandleReloadConfigRequest": protocol.ReloadConfigResponse,
    "GetModelMetadata": protocol.GetModelMetadataResponse,
    "GetModelStatus": protocol.GetModelStatusResponse,
}


def recorded(folder):
    """Return the inputs and the outputs that a folder of the zoo has recorded."""
    with np.load(folder / "io.npz") as archive:
        arrays = {k: x.astype(object) if x.dtype.kind == "S" else x for k, x in archive.items()}
    return [
        {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
        for prefix in ("in/", "out/")
    ]


def certificate(folder):
    """Return the paths of a new certificate for loopback, and of its key."""
    if not shutil.which("openssl"):
        raise unittest.SkipTest("The certificate is made by openssl.")
    paths = folder / "certificate", folder / "key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", f"subjectAltName=IP:{HOST}", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return paths


@contextlib.contextmanager
def proxy(prefix, port, authority):
    """Yield the port of a proxy that takes a prefix off paths, and speaks TLS to the server."""
    context = ssl.create_default_context(cafile=authority)

    class Forward(http.server.BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            upstream = http.client.HTTPSConnection(HOST, port, context=context)
            with contextlib.closing(upstream):
                path = self.path.removeprefix(prefix) or "/"
                upstream.request(self.command, path, body, dict(self.headers))
                answer = upstream.getresponse()
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())

        do_GET = do_POST = forward

    with http.server.ThreadingHTTPServer((HOST, 0), Forward) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.03)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Server:
    """`opweave serve` with these arguments, for the length of a `with`."""

    def __init__(self, *arguments):
        self.port, self.rest_port = free_ports(2)
        self.arguments = [f"--port={self.port}", f"--rest_api_port={self.rest_port}", *arguments]

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
            command = [sys.executable, "-m", "opweave", "serve", *map(str, self.arguments)]
            self.process = subprocess.Popen(
                command, stderr=stack.enter_context(self._log.open("w"))
            )
            stack.callback(self.process.wait)
            stack.callback(self.process.kill)
            wait_until(lambda: "gRPC:" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
            wait_until(lambda: is_listening(self.rest_port))
            self.channel = stack.enter_context(grpc.insecure_channel(f"{HOST}:{self.port}"))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *failure):
        with self._cleanup:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(PATIENCE) == 0, self.log
            assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(HOST, self.rest_port, PATIENCE))

    def fetch(self, path, body=None, headers=None):
        """Return the status and the body of the answer to a GET or, given a body, a POST."""
        with self.connect() as connection:
            return exchange(connection, path, body, headers)

    def predict(self, model="default", **document):
        return self.fetch(f"/v1/models/{model}:predict", document)

    def states(self, model="default"):
        listed = self.fetch(f"/v1/models/{model}")[1].get("model_version_status", [])
        return {int(each["version"]): each["state"] for each in listed}

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def method(self, name, channel=None):
        is_managing = name in ("GetModelStatus", "HandleReloadConfigRequest")
        service = "ModelService" if is_managing else "PredictionService"
        return (channel or self.channel).unary_unary(
            f"/tensorflow.serving.{service}/{name}",
            lambda message: message.SerializeToString(),
            _RESPONSES[name].FromString,
        )


def exchange(connection, path, body=None, headers=None):
    data = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, data, headers or {})
    response = connection.getresponse()
    text = response.read().decode()
    is_json = response.getheader("content-type") == "application/json"
    return response.status, json.loads(text) if is_json else text


def in_parallel(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def swap_under_load(server, ask, arrive, clients, requests):
    """Return how many answers each version gave, while `arrive` brings version 2.

    `ask(connection, number)` makes a request, checks the answer and returns its version. The
    clients pace themselves until the swap, so that it falls within the requests on any machine.
    """
    swapped = threading.Event()

    def client(index):
        if index == clients:
            arrive()
            wait_until(lambda: server.states().get(2) == "AVAILABLE")
            swapped.set()
            return []
        versions, numbers = [], range(index, requests, clients)
        with server.connect() as connection:
            for turn, number in enumerate(numbers):
                versions.append(ask(connection, number))
                swapped.wait(PATIENCE if turn == len(numbers) - 2 else 0.01 * 1.05**turn)
        assert versions == sorted(versions), "A client went back to the old version."
        return versions

    return Counter(version for each in in_parallel(client, range(clients + 1)) for version in each)


def overload(server, ask, clients, rounds):
    """Return the counts of what `ask(connection, number)` gave, and the server's peak memory."""
    done, peak = threading.Event(), [0]

    def watch():
        while not done.wait(0.05):
            peak[0] = max(peak[0], server.metric("process_resident_memory_bytes"))

    start = threading.Barrier(clients)

    def client(number):
        with server.connect() as connection:
            start.wait(PATIENCE)
            return [ask(connection, number) for _ in range(rounds)]

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            outcomes = in_parallel(client, range(clients))
        finally:
            done.set()
        watching.result()
    return Counter(outcome for each in outcomes for outcome in each), peak[0]
