import contextlib
import http.client
import socket
import ssl
import subprocess
import sys

import grpc
import pytest
from frontends.graphs import node, placeholder, write
from serve.models import support
from serve.models.support import HOST, Server, exchange, free_ports

from opweave.cli import main
from opweave.serve.models import protocol


@pytest.fixture
def model(tmp_path):
    return write(tmp_path, placeholder("x", shape=[-1]), node("y", "Neg", "x"))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "Give PATH"),
        (["m", "--model_base_path=m"], 2, "takes the place"),
        (["m", "--tls_key=k"], 2, "go together"),
        (["m", "--token="], 2, "printable"),
        (["m", "--enable_batching=false", "--batching_parameters_file=p"], 2, "needs"),
        (["m", "--use_alts_credentials"], 2, "no ALTS"),
        (["m", "--use_alts_credentials=true"], 2, "no ALTS"),
        (["m", "--grpc_channel_arguments=a"], 2, "KEY=VALUE"),
        (["m", "--ssl_config_file=config"], 1, "line 1 is no part"),
        (["m", "--tensorflow_intra_op_parallelism=2"], 1, "does not exist"),
        (["m", "--tls_cert=config", "--tls_key=config"], 1, "PEM"),
        (["--model_base_path=s3://bucket/m"], 1, "not a local path"),
        (["--model_config_file=config"], 1, 'no field named "max_batch_size"'),
        (["m", "--enable_batching", "--batching_parameters_file=config"], 1, "at least 1"),
        (["config"], 1, "nothing to serve"),
    ],
)
def test_wrong_usage(tmp_path, monkeypatch, capsys, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    (tmp_path / "config").write_text("max_batch_size { value: 0 }")
    with pytest.raises(SystemExit) as caught:
        main(["serve", "--port=0", f"--rest_api_port={free_ports(1)[0]}", *arguments])
    assert caught.value.code == code
    assert message in capsys.readouterr().err


def test_a_port_in_use(model, capsys, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    with socket.create_server((HOST, 0)) as taken, pytest.raises(SystemExit):
        main(["serve", str(model), f"--port={taken.getsockname()[1]}", "--rest_api_port=0"])
    assert "Cannot listen" in capsys.readouterr().err


def test_without_the_extra():
    code = "import sys, opweave.cli; sys.modules['grpc'] = None; opweave.cli.main(['serve', 'm'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, "opweave[serve]" in result.stderr) == (1, True)


def test_a_token_and_tls(model, tmp_path):
    certificate, key = support.certificate(tmp_path)
    flags = ["--token=sesame", f"--tls_cert={certificate}", f"--tls_key={key}"]
    with Server(model, *flags) as server, contextlib.ExitStack() as stack:
        context = ssl.create_default_context(cafile=certificate)
        secure = http.client.HTTPSConnection(HOST, server.rest_port, context=context)
        stack.callback(secure.close)
        path, body = "/v1/models/default:predict", {"inputs": [1]}
        answer = exchange(secure, path, body, {"Authorization": "Bearer sesame"})
        assert answer == (200, {"outputs": [-1]})
        assert exchange(secure, path, body, {"Authorization": "Bearer s\xe9same"})[0] == 401
        for closed in ("/v1/models/default", "/metrics", "/opweave/models"):
            assert exchange(secure, closed)[0] == 401
        assert exchange(secure, "/readyz")[0] == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            server.fetch("/readyz")

        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        channel = stack.enter_context(grpc.secure_channel(f"{HOST}:{server.port}", credentials))
        status = server.method("GetModelStatus", channel)
        message = protocol.GetModelStatusRequest(model_spec={"name": "default"})
        assert status(message, metadata=[("authorization", "Bearer sesame")]).model_version_status
        with pytest.raises(grpc.RpcError) as caught:
            status(message)
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
        reflection = channel.stream_stream(
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        )
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(reflection(iter([b""])))

        with support.proxy("/models", server.rest_port, certificate) as port:
            proxied = stack.enter_context(
                contextlib.closing(http.client.HTTPConnection(HOST, port))
            )
            assert (
                exchange(proxied, f"/models{path}", body, {"Authorization": "Bearer sesame"})
                == answer
            )
