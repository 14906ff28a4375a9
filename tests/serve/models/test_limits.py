import asyncio
import json
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
from serve.models.support import SERVING

from opweave.serve.models import json_format, json_numbers, status, uploads, warmup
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


def outcome(parse, body, dtype):
    signature = SimpleNamespace(inputs={"x": SimpleNamespace(dtype=dtype and np.dtype(dtype))})
    try:
        x = json_format.read_inputs(parse(body), signature)["x"]
    except (status.RequestError, KeyError):
        return None
    return x.dtype, x.shape, x.tobytes()


def test_tensors_that_are_kept_as_text_are_read_as_the_parser_reads_them(monkeypatch):
    monkeypatch.setattr(json_numbers, "_LEAST_BODY_BYTES", 0)
    monkeypatch.setattr(json_numbers, "_LEAST_BYTES", 6)
    monkeypatch.setattr(json_numbers, "_PIECE_BYTES", 9)
    rng, taken = random.Random(0), 0
    for _ in range(3000):
        shape = rng.choices([1, 2, 3], k=rng.randint(1, 4))
        numbers = rng.choices([0, 17, -3, *rng.choice([[], [2.5e-7]])], k=math.prod(shape))
        x = np.array(numbers, object).reshape(shape).tolist()
        forms = {"inputs": x}, {"inputs": {"x": x}}, {"instances": x}, {"instances": [{"x": x}] * 2}
        text = json.dumps(rng.choice(forms), indent=rng.choice([None, 1]))
        place = rng.randrange(len(text))
        extra = rng.choice(["", *'[],5 -."}', "NaN", "[]"])
        body = rng.choice([text, text[:place] + extra + text[place + rng.randrange(2) :]]).encode()
        taken += bool(json_numbers.set_aside(body)[1])
        dtype = rng.choice(["float32", "int8", None])
        wanted = outcome(json_format.parse, body, dtype)
        assert outcome(json_format.parse_prediction, body, dtype) == wanted, body
    assert taken > 1500
