"""How a failed call is classed. A guard takes Refused as proof that no watcher runs, so nothing else may be one."""

import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from mulligan.common.authority import issue_missing_keys
from mulligan.common.calls import endpoint_server
from mulligan.common.config_file import load_setup
from mulligan.common.errors import KeysRefused, Late, NoAnswer, Refused
from mulligan.common.http_messages import BadMessage, Connection
from mulligan.common.https import Server
from mulligan.common.keys import Keys
from mulligan.drill.lab import wait_for

PATIENCE_S = 30
CROWD = 30


class Endpoint(endpoint_server.EndpointServer):
    def __init__(self, keys):
        super().__init__("127.0.0.1", 0, keys.server_context("localhost"))
        self.keys, self.connections, self.ended = keys, [], threading.Event()
        self.meeting = threading.Barrier(CROWD)
        self.routes = {
            "/echo": lambda request, _: request.host,
            "/hang": lambda *_: self.ended.wait(),
            "/crash": lambda *_: self.hang_up(),
            "/meet": lambda *_: self.meeting.wait(PATIENCE_S),
            "/slow": lambda *_: time.sleep(0.3),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def process_request(self, request, client_address):
        self.connections.append(request.dup())
        super().process_request(request, client_address)

    def client(self, context=None):
        return Server(f"https://localhost:{self.server_address[1]}", context or self.keys.client_context(), PATIENCE_S)

    def hang_up(self):
        for connection in list(self.connections):
            with suppress(OSError), closing(connection):
                connection.shutdown(socket.SHUT_RDWR)

    def end(self):
        self.ended.set()
        self.shutdown()
        self.server_close()
        self.hang_up()


def make_keys(folder):
    folder.mkdir()
    (folder / "mulligan.yaml").write_text("scheduler: slurm\ncontroller: localhost\n")
    issue_missing_keys(setup := load_setup(folder))
    return Keys.of(setup)


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint_server, "_HANDSHAKE_S", PATIENCE_S)
    endpoint = Endpoint(make_keys(tmp_path / "ours"))
    yield endpoint
    endpoint.end()


@pytest.fixture
def client(endpoint):
    """With a connection open."""
    client = endpoint.client()
    echo(client)
    yield client
    for connection in client._idle:
        connection.close()


def echo(client):
    return client.post("/echo", {"host": "node1"})


def wait_for_the_close(client):
    waiting = select.poll()
    waiting.register(client._idle[0].socket, select.POLLIN)
    assert waiting.poll(1000 * PATIENCE_S)


def test_a_connection_is_reused_until_the_server_closes_it(endpoint, client):
    assert (echo(client), len(endpoint.connections)) == (b'"node1"', 1)
    endpoint.hang_up()
    wait_for_the_close(client)
    assert (echo(client), len(endpoint.connections)) == (b'"node1"', 2)


def test_the_first_call_after_a_server_has_ended_is_refused(endpoint, client):
    endpoint.end()
    wait_for_the_close(client)
    with pytest.raises(Refused):
        echo(client)


def test_a_server_that_hangs_up_on_a_call_has_not_refused_it(client):
    with pytest.raises(NoAnswer) as caught:
        client.post("/crash", {})
    assert type(caught.value) is NoAnswer


def test_a_late_answer_is_silence_and_is_not_taken_for_the_next_calls(endpoint, client):
    with pytest.raises(Late):
        client.post("/hang", {}, timeout_s=0.05)
    endpoint.ended.set()
    assert echo(client) == b'"node1"'


def test_with_patience_a_busy_server_is_waited_for_and_keeps_its_connection(endpoint, client):
    assert client.post("/slow", {}, timeout_s=0.25, patience_s=PATIENCE_S) == b"null"
    assert (echo(client), len(endpoint.connections)) == (b'"node1"', 1)


def test_open_connections_need_no_threads_and_slow_answers_hold_up_no_other(endpoint):
    threads, clients = threading.active_count(), [endpoint.client() for _ in range(CROWD)]
    for client in clients:
        echo(client)
    with ThreadPoolExecutor(CROWD) as pool:
        assert sorted(map(int, pool.map(lambda client: client.post("/meet", {}), clients))) == list(range(CROWD))
    wait_for(lambda: threading.active_count() < threads + CROWD * 2 / 3, "the threads to end", PATIENCE_S)
    assert len(endpoint.connections) == CROWD


@pytest.mark.parametrize(("limit", "value"), [("_room", 1), ("_idle_s", 0)])
def test_an_old_connection_makes_way_and_its_caller_notices_nothing(endpoint, client, limit, value):
    wait_for(lambda: endpoint._lobby._waiting, "the connection to wait", PATIENCE_S)
    endpoint.connections.pop().close()
    setattr(endpoint._lobby, limit, value)
    echo(endpoint.client())
    wait_for_the_close(client)
    assert echo(client) == b'"node1"'


@pytest.mark.parametrize(("path", "body"), [("/unknown", {}), ("/echo", {"host": 1})])
def test_a_bad_request_is_refused_and_spoils_no_later_one(client, path, body):
    with pytest.raises(NoAnswer, match="400: the watcher knows no such request"):
        client.post(path, body)
    assert echo(client) == b'"node1"'


def test_a_request_past_the_limit_is_refused_and_spoils_no_later_one(client):
    with pytest.raises(NoAnswer):
        client.post("/echo", {"host": "x" * 1_000_000})
    assert echo(client) == b'"node1"'


def read_answer(data):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(data)
    with closing(Connection(ours)) as connection:
        return b"".join(connection.receive()), connection.status


ANSWERS = [
    b"HTTP/1.1 200 OK\r\nGrpc-Metadata-Content-Length: 1\r\ncontent-LENGTH:12\r\n\r\n{0123456789}",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{0\r\nA;x\r\n123456789}\r\n0\r\nTrailer: 1\r\n\r\n",
]


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_is_read_however_its_length_is_given(answer):
    assert read_answer(answer) == (b"{0123456789}", 200)


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_that_is_cut_short_anywhere_is_no_answer(answer):
    for length in range(len(answer)):
        with pytest.raises(BadMessage):
            read_answer(answer[:length])


@pytest.mark.parametrize("trusts_the_server", [False, True])
def test_another_clusters_key_is_refused_as_a_key(endpoint, tmp_path, trusts_the_server):
    context = make_keys(tmp_path / "theirs").client_context()
    if trusts_the_server:
        context.load_verify_locations(endpoint.keys.authority)
    with pytest.raises(KeysRefused):
        echo(endpoint.client(context))
