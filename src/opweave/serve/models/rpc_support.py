"""gRPC's standard services: health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from opweave.serve.models import protocol
from opweave.serve.models.service import Service
from opweave.serve.models.status import UnauthenticatedError

_HEALTH = "grpc.health.v1.Health"
# The two versions have the same messages.
_REFLECTIONS = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]
# TensorFlow Serving's health service knows its own two by their short names.
_WHOLE_SERVER = {"", *protocol.SERVICES, *(name.rpartition(".")[2] for name in protocol.SERVICES)}
_WATCH_SECONDS = 0.2
_Answer = health_pb2.HealthCheckResponse

protocol.POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)


def authenticate(service: Service, context: Any) -> None:
    given = dict(iter(context.invocation_metadata() or ())).get("authorization", "")
    service.authenticate(str(given).encode())


class StandardServices:
    """Health needs no token, since a probe cannot be given one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._reflection = reflection.aio.ReflectionServicer(
            [*protocol.SERVICES, _HEALTH], protocol.POOL
        )

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        asking = health_pb2.HealthCheckRequest.FromString, _Answer.SerializeToString
        health = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *asking),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *asking),
        }
        reflect = grpc.stream_stream_rpc_method_handler(
            self._reflect,
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
        services = {name: {"ServerReflectionInfo": reflect} for name in _REFLECTIONS}
        services[_HEALTH] = health
        return [grpc.method_handlers_generic_handler(*each) for each in services.items()]

    def _status(self, name: str) -> int:
        service = self._service
        if name in _WHOLE_SERVER:
            is_ready = service.is_ready
        elif versions := service.registry.models.get(name):
            is_ready = bool(versions.newest) and not service.is_draining
        else:
            return _Answer.SERVICE_UNKNOWN
        return _Answer.SERVING if is_ready else _Answer.NOT_SERVING

    async def _check(self, request: Any, context: Any) -> Any:
        if (status := self._status(request.service)) == _Answer.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such service or model.")
        return _Answer(status=status)

    async def _watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        """It ends when the server drains, or it would hold that up."""
        told = None
        while True:
            is_last = self._service.is_draining
            if (status := self._status(request.service)) != told:
                yield _Answer(status=status)
                told = status
            if is_last:
                return
            await asyncio.sleep(_WATCH_SECONDS)

    async def _reflect(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            authenticate(self._service, context)
        except UnauthenticatedError as error:
            await context.abort(error.code, str(error))
        async for response in self._reflection.ServerReflectionInfo(requests, context):
            yield response
