"""Both servers share this protocol, which drops clients that stall."""

import asyncio

import pytest
import uvicorn
import uvloop

from opweave.serve import listener

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3000\r\n\r\n"


async def app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    if scope["path"] == "/slow":
        await asyncio.sleep(1)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    size = 32 << 20 if scope["path"] == "/large" else 1
    await send({"type": "http.response.body", "body": bytes(size)})


def converse(client):
    """Run a client that gets a stream's two ends, and wait until the server has dropped it."""

    async def main():
        with listener.listen("127.0.0.1", 0) as socket:
            server = uvicorn.Server(listener.http_config(app))
            serving = asyncio.create_task(server.serve([socket]))
            while not server.started:
                await asyncio.sleep(0.01)
            reader, writer = await asyncio.open_connection(*socket.getsockname())
            try:
                async with asyncio.timeout(30):
                    result = await client(reader, writer)
                    while server.server_state.connections:
                        await asyncio.sleep(0.01)
                return result
            finally:
                writer.close()
                server.should_exit = True
                await serving

    return uvloop.run(main())


@pytest.fixture(autouse=True)
def _short_limits(monkeypatch):
    for name in ("_STALL_SECONDS", "_KEEP_ALIVE_SECONDS", "_UNREAD_SECONDS"):
        monkeypatch.setattr(listener, name, 0.4)


@pytest.mark.parametrize("sent", [b"", GET[:20], POST + b"half", GET + GET[:20]])
def test_a_request_that_stops_arriving_is_dropped(sent):
    async def client(reader, writer):
        writer.write(sent)
        return await reader.read()

    assert converse(client).count(b"200 OK") == sent.count(GET)


@pytest.mark.parametrize(("start", "drop"), [(GET[:-4], b"a"), (POST, b"a"), (GET, b"\r\n")])
def test_a_trickle_does_not_keep_a_connection(start, drop):
    async def client(reader, writer):
        writer.write(start)
        reading = asyncio.ensure_future(reader.read())
        while not (await asyncio.wait([reading], timeout=0.05))[0]:
            writer.write(drop)
        return reading.exception() is None or isinstance(reading.exception(), ConnectionError)

    assert converse(client)


def test_an_answer_that_is_never_read_is_dropped():
    async def client(reader, writer):
        writer.write(GET.replace(b"/ ", b"/large "))
        return await reader.readline()

    assert b"200 OK" in converse(client)


def test_the_server_s_own_slowness_is_not_held_against_the_client():
    async def client(reader, writer):
        writer.write(GET.replace(b"/ ", b"/slow "))
        return await reader.read()

    assert b"200 OK" in converse(client)
