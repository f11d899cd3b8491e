"""ONC RPC over TCP (RFC 5531) and XDR (RFC 4506), sharing nothing with the server."""
import itertools
import random
import select
import socket
import struct
import time
from dataclasses import dataclass

LAST_FRAGMENT = 1 << 31
ACCEPT_STATUS = ["SUCCESS", "PROG_UNAVAIL", "PROG_MISMATCH", "PROC_UNAVAIL", "GARBAGE_ARGS", "SYSTEM_ERR"]
REJECT_STATUS = ["RPC_MISMATCH", "AUTH_ERROR"]

_xids = itertools.count(random.getrandbits(30))


def new_xid():
    return next(_xids)


def u32(*values):
    return struct.pack(f">{len(values)}I", *values)


def u64(value):
    return struct.pack(">Q", value)


def opaque(value):
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return u32(len(value)) + value + bytes(-len(value) % 4)


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def unpack(self, layout):
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def u32(self):
        return self.unpack(">I")[0]

    def u64(self):
        return self.unpack(">Q")[0]

    def bool(self):
        value = self.u32()
        assert value <= 1, f"{value} is no XDR boolean"
        return value == 1

    def fixed(self, size):
        start, self.at = self.at, self.at + size + -size % 4
        assert self.at <= len(self.data), "the reply is cut short"
        return self.data[start:start + size]

    def opaque(self):
        return self.fixed(self.u32())

    def string(self):
        return self.opaque().decode(errors="surrogateescape")

    def optional(self, read):
        return read(self) if self.bool() else None

    def chain(self, read):
        items = []
        while self.bool():
            items.append(read(self))
        return items

    def rest(self):
        return self.fixed(len(self.data) - self.at)


@dataclass(frozen=True)
class Credential:
    """AUTH_SYS, or AUTH_NONE where uid is None."""
    uid: int | None = 0
    gid: int = 0
    groups: tuple = ()

    def encode(self):
        if self.uid is None:
            return u32(0, 0)
        ids = u32(self.uid, self.gid, len(self.groups), *self.groups)
        return u32(1) + opaque(u32(0) + opaque("tests") + ids)


class RpcError(Exception):
    """A call that was not run. `status` is a name such as PROG_MISMATCH, `details` the words after it."""

    def __init__(self, status, reader):
        self.status = status
        self.details = tuple(word for word, in struct.iter_unpack(">I", reader.rest()))
        super().__init__(status, self.details)


def encode_call(xid, program, version, procedure, arguments=b"", credential=Credential()):
    return u32(xid, 0, 2, program, version, procedure) + credential.encode() + u32(0, 0) + arguments


def as_record(message):
    return u32(LAST_FRAGMENT | len(message)) + message


def open_reply(message):
    """A Reader at the results of a reply. Raises RpcError if there are none."""
    reader = Reader(message)
    _, direction, denied = reader.unpack(">III")
    assert direction == 1, "not a reply"
    if denied:
        raise RpcError(REJECT_STATUS[reader.u32()], reader)
    reader.u32(), reader.opaque()
    if status := reader.u32():
        raise RpcError(ACCEPT_STATUS[status], reader)
    return reader


class Connection:
    """Any number of calls in flight, for one thread. A connection that closed while idle is made again,
    as after a server's restart; one that closes under a call raises ConnectionError."""

    def __init__(self, host, port, source=None, timeout=90):
        self.address, self.source, self.timeout = (host, port), source, timeout
        self.socket = None

    def close(self):
        if self.socket:
            self.socket.close()
            self.socket = None

    def send(self, message):
        """Send an encoded call, taking in replies whenever the server will not read."""
        if not self.socket or (not self.awaited and self._poll(select.POLLIN, 0)):
            self._connect()
        self.awaited.add(Reader(message).u32())
        unsent = memoryview(as_record(message))
        while unsent:
            ready = self._wait(select.POLLIN | select.POLLOUT, self.timeout)
            if ready == select.POLLOUT:
                unsent = unsent[self.socket.send(unsent):]
            else:
                self._take_in()

    def has_reply(self, xid):
        while xid not in self.replies and self._poll(select.POLLIN, 0):
            self._take_in()
        return xid in self.replies

    def receive(self, xid):
        deadline = time.monotonic() + self.timeout
        while xid not in self.replies:
            self._wait(select.POLLIN, max(0, deadline - time.monotonic()))
            self._take_in()
        return self.replies.pop(xid)

    def call(self, program, version, procedure, arguments=b"", credential=Credential()):
        """One call of any program. Returns a Reader at its results."""
        xid = new_xid()
        self.send(encode_call(xid, program, version, procedure, arguments, credential))
        return open_reply(self.receive(xid))

    def _connect(self):
        self.close()
        self.socket = socket.create_connection(self.address, self.timeout, self.source)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        self.input, self.message = bytearray(), b""
        self.awaited, self.replies = set(), {}

    def _poll(self, events, timeout):
        poller = select.poll()
        poller.register(self.socket, events)
        return sum(ready for _, ready in poller.poll(timeout * 1000))

    def _wait(self, events, timeout):
        if ready := self._poll(events, timeout):
            return ready
        raise TimeoutError(f"the server was silent for {self.timeout} s")

    def _take_in(self):
        try:
            data = self.socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        if not data:
            self.close()
            raise ConnectionResetError("the server closed the connection")
        self.input += data
        while self._take_fragment():
            pass

    def _take_fragment(self):
        mark = int.from_bytes(self.input[:4], "big")
        end = 4 + mark % LAST_FRAGMENT
        if len(self.input) < end:
            return False
        self.message += self.input[4:end]
        del self.input[:end]
        if mark & LAST_FRAGMENT:
            xid = Reader(self.message).u32()
            self.awaited.remove(xid)
            self.replies[xid], self.message = self.message, b""
        return True
