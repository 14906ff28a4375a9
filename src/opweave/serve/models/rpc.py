"""The methods of the gRPC side."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from opweave.formats.files import parse_binary
from opweave.serve.models import config_files, examples, proto_format, protocol
from opweave.serve.models.registry import Choice
from opweave.serve.models.rpc_support import authenticate
from opweave.serve.models.servable import Servable
from opweave.serve.models.service import Request, Service
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import ForbiddenError, RequestError, UnimplementedError, reported
from opweave.serve.models.uploads import Uploads

Context: TypeAlias = grpc.aio.ServicerContext[bytes, bytes]
Method: TypeAlias = Callable[[Context], Awaitable[Any]]

# A message travels percent-encoded in a header, and clients refuse headers beyond 8 KiB.
_MAX_MESSAGE_BYTES = 2000
_RESPONSES = {"classify": protocol.ClassificationResponse, "regress": protocol.RegressionResponse}
_FIELDS = {"classify": "classification_result", "regress": "regression_result"}
_TASK_METHODS = {f"tensorflow/serving/{method}": method for method in examples.METHODS}


class RpcMethods:
    """When a client leaves or its deadline passes, grpcio cancels the method's task."""

    def __init__(self, service: Service) -> None:
        self._service, self._max_bytes = service, service.settings.max_request_bytes
        self._uploads = Uploads(self._max_bytes)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        predicting: dict[str, Method] = {
            "Predict": self._predict,
            "Classify": functools.partial(self._examples, "classify"),
            "Regress": functools.partial(self._examples, "regress"),
            "MultiInference": self._multi_inference,
            "GetModelMetadata": self._metadata,
        }
        managing: dict[str, Method] = {
            "GetModelStatus": self._status,
            "HandleReloadConfigRequest": self._reload,
        }
        return [
            grpc.method_handlers_generic_handler(
                service, {name: self._handler(method) for name, method in methods.items()}
            )
            for service, methods in zip(protocol.SERVICES, (predicting, managing), strict=True)
        ]

    def _handler(self, method: Method) -> Any:
        async def handle(requests: object, context: Context) -> bytes:
            try:
                authenticate(self._service, context)
                return (await method(context)).SerializeToString()
            except Exception as error:
                failure = reported(error)
                message = str(failure).encode(errors="replace")[:_MAX_MESSAGE_BYTES]
                code = failure.code
                del failure  # Its traceback leads back to this frame, and holds the request.
            await context.abort(code, message.decode(errors="ignore"))

        # On the wire a unary call is a stream of one message. Taking it as a stream lets us refuse
        # a call before its message is read into memory.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _read(
        self, context: Context, message_type: Any, request: Request | None = None
    ) -> Any:
        if not isinstance(data := await self._uploads.wait_for(context.read()), bytes):
            raise RequestError("The call has no message.")
        if request:
            request.hold(len(data))
        return parse_binary(data, message_type)

    async def _predict(self, context: Context) -> Any:
        with Request(self._service, "GRPC", "predict") as request:
            message = await self._read(context, protocol.PredictRequest, request)
            servable = self._find(message.model_spec, request)
            signature = self._signature("predict", servable, message.model_spec)
            names = proto_format.chosen_outputs(message, signature)
            inputs = proto_format.read_inputs(message, signature, self._max_bytes)
            del message
            results = await request.run(signature.only(names), inputs)
            as_content = self._service.settings.writes_tensor_content
            outputs = proto_format.write_outputs(results, names, as_content)
            return protocol.PredictResponse(model_spec=_spec(servable, signature), outputs=outputs)

    async def _examples(self, method: str, context: Context) -> Any:
        with Request(self._service, "GRPC", method) as request:
            message = await self._read(context, protocol.ExamplesRequest, request)
            servable = self._find(message.model_spec, request)
            signature = self._signature(method, servable, message.model_spec)
            inputs = proto_format.read_examples(message, signature, self._max_bytes)
            del message
            result = _result(method, await request.run(signature, inputs), len(inputs["inputs"]))
            return _RESPONSES[method](model_spec=_spec(servable, signature), result=result)

    async def _multi_inference(self, context: Context) -> Any:
        """All tasks run on the version that the first one names."""
        with Request(self._service, "GRPC", "multi_inference") as request:
            message = await self._read(context, protocol.TasksRequest, request)
            if not message.tasks:
                raise RequestError("Tasks is empty.")
            servable = self._find(message.tasks[0].model_spec, request)
            methods: dict[Signature, str] = {}
            for task in message.tasks:
                if task.model_spec.name != servable.name:
                    raise RequestError("All tasks must name the same model.")
                if (method := _TASK_METHODS.get(task.method_name)) is None:
                    name = task.method_name
                    raise UnimplementedError(f"Unsupported signature method_name: {name:.200}")
                if (signature := self._signature(method, servable, task.model_spec)) in methods:
                    raise RequestError(f"Duplicate evaluation of signature: {signature.name}")
                methods[signature] = method
            results = []
            for signature, method in methods.items():
                inputs = proto_format.read_examples(message, signature, self._max_bytes)
                found = _result(method, await request.run(signature, inputs), len(inputs["inputs"]))
                results.append({"model_spec": _spec(servable, signature), _FIELDS[method]: found})
            return protocol.MultiInferenceResponse(results=results)

    def _find(self, spec: Any, request: Request) -> Servable:
        request.model = spec.name
        return self._service.registry.find(spec.name, _choice(spec))

    def _signature(self, method: str, servable: Servable, spec: Any) -> Signature:
        signature = servable.signature(spec.signature_name)
        self._service.check_method(method, servable, signature)
        return signature

    async def _metadata(self, context: Context) -> Any:
        message = await self._read(context, protocol.GetModelMetadataRequest)
        if set(message.metadata_field) != {"signature_def"}:
            raise RequestError("The metadata_field must be 'signature_def'.")
        servable = self._service.registry.find(message.model_spec.name, _choice(message.model_spec))
        packed = {
            "type_url": "type.googleapis.com/tensorflow.serving.SignatureDefMap",
            "value": protocol.SignatureDefMap(
                signature_def=servable.definitions
            ).SerializeToString(),
        }
        return protocol.GetModelMetadataResponse(
            model_spec={"name": servable.name, "version": {"value": servable.version}},
            metadata={"signature_def": packed},
        )

    async def _status(self, context: Context) -> Any:
        spec = (await self._read(context, protocol.GetModelStatusRequest)).model_spec
        return self._service.registry.status(spec.name, _choice(spec))

    async def _reload(self, context: Context) -> Any:
        if not self._service.settings.allows_reloading:
            raise ForbiddenError(
                "Reloading lets a client name paths on the server. Beyond loopback, or with "
                "--compiled, start the server with a token or with --allow_reload_config."
            )
        message = await self._read(context, protocol.ReloadConfigRequest)
        configs = config_files.models_of(message.config, "the request", Path())
        for config in configs:
            if not config.path.is_absolute():
                raise RequestError(f"The base_path of {config.name!r} must be absolute.")
        await asyncio.to_thread(self._service.registry.reload, configs)
        return protocol.ReloadConfigResponse(status={})


def _spec(servable: Servable, signature: Signature) -> dict[str, Any]:
    """Return the ModelSpec that tells the client what answered."""
    version = {"value": servable.version}
    return {"name": servable.name, "version": version, "signature_name": signature.name}


def _result(method: str, outputs: Arrays, count: int) -> dict[str, Any]:
    if method == "regress":
        return {
            "regressions": [{"value": x} for x in examples.regressions(outputs, count).tolist()]
        }
    rows = examples.classifications(outputs, count)
    classes = ([{"label": label, "score": float(score)} for label, score in row] for row in rows)
    return {"classifications": [{"classes": each} for each in classes]}


def _choice(spec: Any) -> Choice:
    if spec.HasField("version"):
        return spec.version.value
    return spec.version_label if spec.HasField("version_label") else None
