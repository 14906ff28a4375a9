import asyncio
from types import SimpleNamespace

import pytest
from serve.models.support import SERVING

from opweave.serve.models import json_format, status, uploads, warmup
from opweave.serve.models.rpc import RpcMethods


def test_slow_uploads_are_counted_and_end(monkeypatch):
    monkeypatch.setattr(uploads, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(uploads, "_LONGEST_SECONDS", 0.1)

    async def main():
        gate = uploads.Uploads(2**31)
        waits = [asyncio.Event().wait() for _ in range(10)] + [asyncio.sleep(0, "quick")]
        return await asyncio.gather(*map(gate.wait_for, waits), return_exceptions=True)

    kinds = list(map(type, asyncio.run(main())))
    assert [kinds.count(kind) for kind in (TimeoutError, status.OverloadedError, str)] == [8, 2, 1]


def test_json_with_too_many_values_is_not_parsed(monkeypatch):
    monkeypatch.setattr(json_format, "_MAX_VALUES", 20)
    assert json_format.parse(b'{"inputs": [1.000000, 2.000000]}') == {"inputs": [1, 2]}
    with pytest.raises(status.TooLargeError):
        json_format.parse(b'{"inputs": [' + b"[]," * 20 + b"[]]}")


def test_a_forbidden_reload_is_refused_before_it_is_read():
    settings = SimpleNamespace(max_request_bytes=1, allows_reloading=False)
    with pytest.raises(status.ForbiddenError, match="allow_reload_config"):
        asyncio.run(RpcMethods(SimpleNamespace(settings=settings))._reload(None))


def test_each_warm_up_request_is_replayed_as_often_as_asked(monkeypatch):
    monkeypatch.setattr(warmup, "_replay", lambda servable, record: seen.append(record))
    seen = []
    warmup.warm_up(SimpleNamespace(signatures={}), SERVING, 3)
    assert len(seen) == 3
