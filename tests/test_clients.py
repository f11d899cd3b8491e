"""Broken and greedy clients cost bounded memory, and the others go on being served."""
import contextlib
import itertools
import random
import selectors
import socket
import time

import pytest

from harness import KiB, MiB, NfsError, Status, free_port, random_bytes, wait_until, wait_until_steady
from harness.nfs import NFS_PROGRAM
from harness.rpc import LAST_FRAGMENT, Connection, as_record, encode_call, opaque, open_reply, u32, u64

MEMORY_MAX = 400 * MiB
FILES = {"small": b"hello", "large": random_bytes(2 * MiB)}
NULL = encode_call(1, NFS_PROGRAM, 3, 0)


@pytest.fixture
def connect(cleanup):
    def connect_to(server):
        peer = cleanup.enter_context(socket.socket())
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            peer.setsockopt(socket.SOL_SOCKET, buffer, 32 * KiB)  # spares the machine's memory
        peer.settimeout(60)
        peer.connect((server.address, server.port))
        return peer
    return connect_to


@pytest.fixture
def server(fake, serve):
    return serve(fake.fill(FILES))


def push(peers, data, patience=1):
    """Send `data` on every socket, until all have taken it, been closed, or stood still for a while."""
    with selectors.DefaultSelector() as selector:
        for peer in peers:
            peer.setblocking(False)
            selector.register(peer, selectors.EVENT_WRITE, [memoryview(data)])
        deadline = time.monotonic() + 8 * patience
        while selector.get_map() and time.monotonic() < deadline and (ready := selector.select(patience)):
            for key, _ in ready:
                try:
                    key.data[0] = key.data[0][key.fileobj.send(key.data[0]):]
                except ConnectionError:
                    key.data[0] = b""
                if not key.data[0]:
                    selector.unregister(key.fileobj)


def is_closed(peer):
    with contextlib.suppress(ConnectionError):
        return peer.recv(1) == b""
    return True


def read_call(handle, offset, count):
    return as_record(encode_call(1, NFS_PROGRAM, 3, 6, opaque(handle) + u64(offset) + u32(count)))


def assert_bounded_and_serving(server):
    assert server.mount().read_tree() == FILES
    assert server.memory() < MEMORY_MAX


@pytest.mark.parametrize("stream", [
    u32(2**32 - 1), u32(2**31 - 1), u32(LAST_FRAGMENT | 2 * MiB), (u32(64 * KiB) + bytes(64 * KiB)) * 20,
    b"GET / HTTP/1.1\r\n\r\n", as_record(b""), as_record(NULL[:10]), as_record(u32(1, 1, 0, 0, 0, 0)),
], ids=["largest", "largest fragment", "2 MiB", "endless fragments", "http", "empty", "stump", "a reply"])
def test_what_is_no_call_ends_the_connection(server, connect, stream):
    peer = connect(server)
    with contextlib.suppress(ConnectionError):
        peer.sendall(stream)
    assert is_closed(peer)
    assert server.counter("connections_dropped") == 1
    assert server.mount().read_file("small") == b"hello"


def test_a_call_may_come_in_any_pieces(server, connect):
    peer = connect(server)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in u32(0) + u32(7) + NULL[:7] + u32(len(NULL) - 7) + NULL[7:] + u32(LAST_FRAGMENT):
        peer.send(bytes([byte]))
    assert not open_reply(peer.recv(28, socket.MSG_WAITALL)[4:]).rest()


def test_garbage_arguments_are_answered(server):
    chance, nfs = random.Random(1), server.mount()
    handles = [b"", opaque(nfs.root), opaque(nfs.resolve("small"))]
    for xid, (program, version) in enumerate([(NFS_PROGRAM, 3), (100005, 3), (100021, 4)] * 500):
        words = (chance.choice([0, 1, 4, 2**32 - 1, chance.getrandbits(32)]) for _ in range(chance.randrange(20)))
        procedure = chance.choice([n for n in range(25) if program == NFS_PROGRAM or not 6 <= n <= 9])
        nfs.connection.send(encode_call(xid, program, version, procedure, chance.choice(handles) + u32(*words)))
        assert nfs.connection.receive(xid)[4:12] == u32(1, 0)
    assert nfs.read_tree() == FILES


def test_a_forged_handle_gives_no_other_file(fake, serve):
    fake.fill({"served/a/b/f": b"mine", "served/a/b/g": b"next", "outside": b"secret"})
    server = serve(fake.below("served"))
    nfs = server.mount()
    real = nfs.resolve("a/b/f")
    forged = [real[:at] + bytes([real[at] ^ 1 << bit]) + real[at + 1:]
              for at, bit in itertools.product(range(len(real)), range(8))]
    forged += [real[:size] for size in range(len(real))] + [real.ljust(64, b"\xff")]
    server.restart(lose_state=True)
    for handle in forged:
        try:
            assert nfs.read(handle).data == b"mine"
        except NfsError as error:
            assert error.status in (Status.STALE, Status.BADHANDLE)
    assert nfs.read(real).data == b"mine"
    assert server.counter("store_lists") + server.counter("store_heads") <= len(forged)


@pytest.mark.heavy
@pytest.mark.parametrize("connections, sent", [(4000, 100), (2000, 200 * KiB), (600, MiB - 1)])
def test_half_sent_calls(server, connect, connections, sent):
    push([connect(server) for _ in range(connections)], u32(LAST_FRAGMENT | MiB) + bytes(sent))
    assert_bounded_and_serving(server)


@pytest.mark.heavy
def test_a_writer_is_served_among_half_sent_calls(fake, serve, connect):
    server = serve(fake, "--writable")
    push([connect(server) for _ in range(300)], u32(LAST_FRAGMENT | MiB) + bytes(MiB - 1))
    nfs = server.mount()
    assert nfs.read_file(nfs.write_file("f", FILES["large"])) == FILES["large"]
    assert server.memory() < MEMORY_MAX


@pytest.mark.heavy
@pytest.mark.parametrize("count", [16 * KiB, MiB])
def test_clients_that_never_read(server, connect, count):
    nfs = server.mount()
    nfs.read_file("large")
    push([connect(server) for _ in range(200)], read_call(nfs.resolve("large"), 0, count) * 5000)
    wait_until_steady(server.memory)
    assert_bounded_and_serving(server)


@pytest.mark.heavy
def test_a_flood_of_calls_that_wait_for_the_store(fake, server, connect):
    nfs = server.mount()
    nfs.read_file("small")
    stuck = nfs.resolve("large")
    with fake.hold("GET"):
        push([connect(server) for _ in range(500)], read_call(stuck, 0, MiB) * 2000)
        wait_until_steady(server.memory)
        assert server.mount().read_file("small") == b"hello"
    assert_bounded_and_serving(server)


@pytest.mark.heavy
def test_clients_that_leave_waiting_calls_behind(fake, serve):
    server = serve(fake.fill(FILES), "--allow", "127.0.0.1")  # the default rule would refuse closed sockets
    nfs = server.mount()
    nfs.read_file("small")
    calls = read_call(nfs.resolve("large"), 0, MiB) * 8
    with fake.hold("GET"):
        for _ in range(30_000):
            with socket.create_connection((server.address, server.port)) as peer:
                peer.sendall(calls)
        assert server.mount().read_file("small") == b"hello"
    assert_bounded_and_serving(server)


def test_callers_of_the_portmapper_displace_no_client(fake, serve, cleanup):
    port = free_port()
    server = serve(fake, "--portmap", f"127.0.0.1:{port}", wrapper=["prlimit", "--nofile=600"])
    regular = server.mount()
    first_socket = regular.connection.socket
    for _ in range(400):
        cleanup.enter_context(contextlib.closing(Connection("127.0.0.1", port))).call(100000, 2, 0)
    assert server.counter("connections_dropped") > 0
    assert regular.listdir() == [] and regular.connection.socket is first_socket


def test_running_out_of_descriptors(fake, serve, connect):
    server = serve(fake.fill(FILES), wrapper=["prlimit", "--nofile=256"])
    regular = server.mount()
    first_socket = regular.connection.socket
    for _ in range(600):
        connect(server)
    wait_until(lambda: server.counter("connections_dropped") > 300, "idle connections to be shed")
    assert server.mount().read_tree() == FILES
    assert regular.read_tree() == FILES and regular.connection.socket is first_socket
