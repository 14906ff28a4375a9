"""A deployment of TensorFlow Serving starts unchanged, and each of its flags has an outcome."""

import os
import shutil
import subprocess
import sys
import urllib.request

import grpc
import pytest
from frontends.graphs import MODELS, ROOT, node, placeholder
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from serve.models.support import HOST, Server, certificate, free_ports, is_listening, wait_until

from opweave.cli import main
from opweave.serve.models import protocol
from opweave.serve.models import server as running

# Every flag in its model_servers/main.cc, with a value and what that does to our settings.
TAKEN = {
    "port=1": lambda s: s.grpc_port == 1,
    "grpc_socket_path=s": lambda s: s.grpc_socket == "s",
    "rest_api_port=2": lambda s: s.rest_port == 2,
    "rest_api_timeout_in_ms=500": lambda s: s.rest_timeout_seconds == 0.5,
    "rest_api_enable_cors_support=true": lambda s: s.allows_any_origin,
    "enable_batching=1": lambda s: s.loading.batching.max_rows == 1000,
    "batching_parameters_file=batching --enable_batching": lambda s: (
        s.loading.batching.max_rows == 8
    ),
    "enable_per_model_batching_parameters": lambda s: s.loading.batches_by_model,
    "model_config_file=models": lambda s: s.models[0].name == "listed",
    "model_config_file_poll_wait_seconds=60": lambda s: s.config_poll_seconds == 60,
    "model_name=a": lambda s: s.models[0].name == "a",
    "model_base_path=/b": lambda s: str(s.models[0].path) == "/b",
    "file_system_poll_wait_seconds=2147483647": lambda s: s.poll_seconds == 2**31 - 1,
    "use_alts_credentials=false": lambda s: s.grpc_certificates is None,
    "ssl_config_file=ssl": lambda s: s.grpc_certificates.key == b"k" and not s.tls,
    "saved_model_tags=serve,gpu": lambda s: s.loading.tags == ["serve", "gpu"],
    "grpc_channel_arguments=a=1,b=c": lambda s: s.grpc_arguments == {"a": 1, "b": "c"},
    "enable_model_warmup=false": lambda s: not s.loading.warm_up,
    "num_request_iterations_for_warmup=3": lambda s: s.loading.warm_up_replays == 3,
    "monitoring_config_file=monitoring": lambda s: s.metrics_path == "/m",
    "prefer_tflite_model=True": lambda s: s.loading.prefers_tflite,
    "enable_signature_method_name_check": lambda s: s.checks_method_names,
    "enable_serialization_as_tensor_content=false": lambda s: not s.writes_tensor_content,
}
NOTED = """
    rest_api_num_threads=4 allow_version_labels_for_unavailable_models num_load_threads=2
    num_unload_threads=2 max_num_load_retries=0 load_retry_interval_micros=1
    flush_filesystem_caches=false tensorflow_session_parallelism=2 tensorflow_session_config_file=f
    tensorflow_intra_op_parallelism=2 tensorflow_inter_op_parallelism=2 platform_config_file=f
    per_process_gpu_memory_fraction=0.5 grpc_max_threads=8 num_tflite_pools=2
    remove_unused_fields_from_bundle_metagraph=true num_tflite_interpreters_per_pool=2
    xla_cpu_compilation_enabled xla_gpu_compilation_enabled=true enable_profiler=false
    thread_pool_factory_config_file=f mixed_precision=bfloat16 skip_initialize_tpu
    enable_grpc_healthcheck_service
""".split()  # noqa: SIM905
FILES = {
    "batching": "max_batch_size { value: 8 }",
    "models": "model_config_list { config { name: 'listed' base_path: '/m' } }",
    "ssl": "server_key: 'k' server_cert: 'c'",
    "monitoring": "prometheus_config { enable: true path: '/m' }",
}


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    for name in ("MODEL_NAME", "MODEL_BASE_PATH"):
        monkeypatch.delenv(name, raising=False)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def parse(*arguments):
        found = [None]
        monkeypatch.setattr(running, "serve", found.append)
        with pytest.raises(SystemExit) as caught:
            main(["serve", *arguments])
        assert caught.value.code == 0
        return found[-1]

    return parse


def test_each_flag_is_taken_or_noted(settings_of, capsys):
    assert "opweave" in (settings_of("--version") or capsys.readouterr().out)
    assert len(TAKEN) + len(NOTED) + 1 == 48
    for flag, holds in TAKEN.items():
        assert holds(settings_of("--model_base_path=m", *f"--{flag}".split())), flag
    usual = settings_of("--model_base_path=m")
    for flag in NOTED:
        assert settings_of("--model_base_path=m", f"--{flag}") == usual
        assert f"--{flag.partition('=')[0]} " in capsys.readouterr().err


def test_the_image_s_variables_yield_to_flags(settings_of, monkeypatch):
    def served(*arguments):
        settings = settings_of(*arguments)
        return settings.models[0].name, str(settings.models[0].path), settings.rest_port

    monkeypatch.setenv("MODEL_NAME", "a")
    assert served() == ("a", "/models/a", 8501)
    assert served("--model_base_path=m") == ("default", "m", 0)
    monkeypatch.setenv("MODEL_BASE_PATH", "/b")
    assert served("--model_base_path=m") == ("a", "m", 8501)
    assert served("--model_name=c") == ("c", "/b/a", 8501)
    assert served("m") == ("default", "m", 8501)


def test_reloading_beyond_loopback_needs_a_token_or_a_flag(settings_of):
    assert settings_of("m").allows_reloading
    assert not settings_of("m", "--host=0.0.0.0").allows_reloading
    assert not settings_of("m", "--compiled").allows_reloading
    assert settings_of("m", "--host=0.0.0.0", "--token=t").allows_reloading
    assert settings_of("m", "--host=0.0.0.0", "--allow_reload_config").allows_reloading


def saved_model(folder):
    """Half of x plus two, beside a look-up, a signature that is broken, and a sparse one."""

    def constant(name, kind, values):
        shape = f"tensor_shape {{ dim {{ size: {len(values)} }} }}"
        tensor = f"tensor {{ dtype: DT_{kind} {shape} {kind.lower().rstrip('32')}_val: {values} }}"
        return node(name, "Const", dtype=f"type: DT_{kind}", value=tensor)

    def signature(name, outputs):
        x = "name: 'x:0' dtype: DT_FLOAT tensor_shape { dim { size: -1 } dim { size: 1 } }"
        listed = "".join(f"outputs {{ key: '{k}' value {{ {v} }} }}" for k, v in outputs.items())
        ends = f"inputs {{ key: 'x' value {{ {x} }} }} {listed}"
        method = f"method_name: '{'other' if name == 'odd' else 'tensorflow/serving/predict'}'"
        return f"signature_def {{ key: '{name}' value {{ {ends} {method} }} }}"

    def dense(name):
        return f"name: '{name}:0' dtype: DT_FLOAT tensor_shape {{ unknown_rank: true }}"

    nodes = [
        placeholder("x", shape=[-1, 1]),
        constant("two", "FLOAT", [2]),
        node("half", "RealDiv", "x", "two"),
        node("y", "Add", "half", "two"),
        node("i", "Cast", "x", SrcT="type: DT_FLOAT", DstT="type: DT_INT32"),
        node("found", "Gather", "two", "i"),
        node("square", "MatMul", "x", "x", transpose_b="b: true"),
    ]
    parts = "values_tensor_name: 'y:0' indices_tensor_name: 'i:0' dense_shape_tensor_name: 'i:0'"
    signatures = [
        signature("a_broken", {"y": dense("absent")}),
        signature("sparse", {"y": f"coo_sparse {{ {parts} }} dtype: DT_FLOAT"}),
        signature("serving_default", {"y": dense("y")}),
        signature("odd", {"y": dense("y")}),
        signature("both", {"y": dense("y"), "found": dense("found")}),
        signature("square", {"y": dense("square")}),
    ]
    graph = f"meta_info_def {{ tags: 'serve' }} graph_def {{ {''.join(nodes)} }}"
    folder.mkdir(parents=True)
    (folder / "saved_model.pbtxt").write_text(f"meta_graphs {{ {graph} {''.join(signatures)} }}")


def test_the_quick_start_through_the_image_s_entry_point(tmp_path):
    saved_model(tmp_path / "half_plus_two" / "00000123")
    (tmp_path / "opweave").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m opweave "$@"\n')
    (tmp_path / "opweave").chmod(0o755)
    variables = {"MODEL_NAME": "half_plus_two", "MODEL_BASE_PATH": str(tmp_path)}
    variables["PATH"] = os.pathsep.join([str(tmp_path), str(ROOT / "docker"), os.environ["PATH"]])
    (port,) = free_ports(1)
    command = ["tf_serving_entrypoint.sh", f"--host={HOST}", "--port=0", f"--rest_api_port={port}"]
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            url = f"http://{HOST}:{port}/v1/models/half_plus_two:predict"
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, b'{"instances": [1.0, 2.0, 5.0]}') as answer:
                assert answer.read().replace(b" ", b"") == b'{"predictions":[2.5,3.0,4.5]}'
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    for name in ("default", "lite"):
        saved_model(folder / name / "1")
    (folder / "default/1/batching_params.pbtxt").write_text("max_batch_size { value: 4 }")
    shutil.copy(MODELS / "named.tflite", folder / "lite/1/model.tflite")
    logging = "logging_config { sampling_config { sampling_rate: 0.1 } }"
    (folder / "models").write_text(
        f"""model_config_list {{ config {{ name: 'default' base_path: 'default' {logging} }}
                                config {{ name: 'lite' base_path: 'lite' }} }}"""
    )
    return folder


@pytest.fixture(scope="module")
def deployed(folder):
    flags = """--rest_api_enable_cors_support=true --enable_batching --prefer_tflite_model
        --enable_per_model_batching_parameters --enable_serialization_as_tensor_content
        --enable_signature_method_name_check --file_system_poll_wait_seconds=2147483647
        --grpc_channel_arguments=grpc.max_receive_message_length=5000""".split()  # noqa: SIM905
    paths = f"--model_config_file={folder / 'models'}", f"--grpc_socket_path={folder / 's'}"
    with Server(*paths, *flags) as server:
        yield server


def predicting(x, signature="", only=()):
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": len(x)}, {"size": 1}]}, "float_val": x}
    spec = {"name": "default", "signature_name": signature}
    return protocol.PredictRequest(model_spec=spec, inputs={"x": tensor}, output_filter=only)


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code()


def test_faulty_signatures_leave_the_others_serving(deployed):
    assert deployed.predict(instances=[[2]]) == (200, {"predictions": [[3]]})
    for name in ("a_broken", "sparse"):
        status, answer = deployed.predict(signature_name=name, instances=[[2]])
        assert status == 501 and name in answer["error"]
    assert deployed.fetch("/v1/models/default/metadata")[0] == 200
    assert "is for 'other'" in deployed.predict(signature_name="odd", instances=[[2]])[1]["error"]
    assert "logging_config" in deployed.log


def test_shapes_are_left_to_the_ops_but_a_failure_names_the_input(deployed):
    assert deployed.predict(instances=[[[2, 4]]]) == (200, {"predictions": [[[3, 4]]]})
    status, answer = deployed.predict(signature_name="square", instances=[1, 2])
    assert status == 400 and "input 'x' is declared as float32[?, 1]" in answer["error"]
    assert "at node 'square'" in answer["error"]


def test_an_output_filter_prunes_the_graph_and_answers_are_raw_bytes(deployed):
    predict = deployed.method("Predict")
    assert failure(predict, predicting([4], "both")) == StatusCode.INVALID_ARGUMENT
    outputs = predict(predicting([4], "both", ["y"])).outputs
    assert {name: x.tensor_content for name, x in outputs.items()} == {"y": b"\0\0\x80\x40"}


def test_a_tflite_file_s_own_signature(deployed):
    assert deployed.predict("lite", instances=[{"x": [2]}]) == (200, {"predictions": [[6]]})
    assert deployed.predict("lite", instances=[1, 2]) == (200, {"predictions": [3, 6]})
    found = deployed.fetch("/v1/models/lite/metadata")[1]["metadata"]["signature_def"]
    assert list(found["signature_def"]["serving_default"]["outputs"]) == ["y"]


def test_only_a_model_with_batching_parameters_is_batched(deployed):
    queued = ":tensorflow:serving:batching_session:queuing_latency_count"
    before = deployed.metric(queued)
    for model, rows, count in [("lite", 1, 0), ("default", 5, 0), ("default", 1, 1)]:
        assert deployed.predict(model, instances=[[1]] * rows)[0] == 200
        assert deployed.metric(queued) == before + count


def test_the_socket_and_the_channel_arguments(deployed, folder):
    with grpc.insecure_channel(f"unix:{folder / 's'}") as channel:
        predict = deployed.method("Predict", channel)
        assert predict(predicting([4])).model_spec.version.value == 1
        assert failure(predict, predicting([4] * 2000)) == StatusCode.RESOURCE_EXHAUSTED


def test_cors_is_for_the_models_and_only_on_request(deployed, server):
    def allowed(server, method, path):
        with server.connect() as connection:
            connection.request(method, path, headers={"Origin": "https://example.com"})
            response = connection.getresponse()
            return response.status, response.getheader("access-control-allow-origin")

    assert allowed(deployed, "OPTIONS", "/v1/models/default:predict") == (200, "*")
    assert allowed(deployed, "GET", "/v1/models/absent") == (404, "*")
    assert allowed(deployed, "GET", "/opweave/models") == (200, None)
    assert allowed(server, "GET", "/v1/models/default") == (200, None)


def test_its_metrics_have_their_own_names(deployed):
    deployed.method("Predict")(predicting([4]))
    text = deployed.fetch("/monitoring/prometheus/metrics")[1]
    for line in [
        ':serving:request_count{model_name="default",status="OK"} ',
        ':serving:request_latency_count{model_name="default",API="Predict",entrypoint="GRPC"} ',
        ':serving:runtime_latency_bucket{model_name="default",API="Predict",runtime="TF1",le="18"}',
        ":core:graph_runs{} ",
    ]:
        assert f"\n:tensorflow{line}" in text


def test_reflection_describes_every_method(deployed):
    database = ProtoReflectionDescriptorDatabase(deployed.channel)
    assert set(protocol.SERVICES) < set(database.get_services())
    file = database.FindFileContainingSymbol(protocol.SERVICES[0])
    assert [len(service.method) for service in file.service] == [5, 2]


def test_reloading_and_watching_health(deployed, folder):
    def reload(**paths):
        listed = [{"name": name, "base_path": str(path)} for name, path in paths.items()]
        message = protocol.ReloadConfigRequest(config={"model_config_list": {"config": listed}})
        return deployed.method("HandleReloadConfigRequest")(message)

    health, kept = health_pb2_grpc.HealthStub(deployed.channel), {"default": folder / "default"}
    asking = health_pb2.HealthCheckRequest
    assert health.Check(asking(service="PredictionService")).status == 1
    assert failure(health.Check, asking(service="new")) == StatusCode.NOT_FOUND
    watch = health.Watch(asking(service="new"), timeout=120)
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVICE_UNKNOWN
    assert failure(reload, new=folder / "absent") == StatusCode.NOT_FOUND
    assert failure(reload, new="lite") == StatusCode.INVALID_ARGUMENT
    assert deployed.states("lite") == {1: "AVAILABLE"}
    assert reload(**kept, new=folder / "lite").status.error_code == 0
    assert (deployed.states("lite"), deployed.states("new")) == ({}, {1: "AVAILABLE"})
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    watch.cancel()
    assert failure(reload, **kept, broken=folder / "models") == StatusCode.UNKNOWN
    reload(**kept, lite=folder / "lite")


def test_an_ssl_config_that_verifies_clients(folder, tmp_path):
    chain, key = (path.read_bytes() for path in certificate(tmp_path))
    fields = {"server_key": key, "server_cert": chain, "custom_ca": chain}
    text = " ".join(f"{name}: {pem.decode()!r}" for name, pem in fields.items())
    (tmp_path / "ssl").write_text(f"{text} client_verify: true")
    with Server(folder / "default", f"--ssl_config_file={tmp_path / 'ssl'}") as server:
        assert server.predict(instances=[[2]])[0] == 200 and "gRPC alone" in server.log
        assert failure(server.method("Predict"), predicting([4])) == StatusCode.UNAVAILABLE
        for own in ([key, chain], []):
            credentials = grpc.ssl_channel_credentials(chain, *own)
            with grpc.secure_channel(f"{HOST}:{server.port}", credentials) as channel:
                predict = server.method("Predict", channel)
                if own:
                    assert predict(predicting([4])).outputs["y"].float_val == [4]
                else:
                    assert failure(predict, predicting([4])) == StatusCode.UNAVAILABLE
