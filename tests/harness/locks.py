"""A client of the lock manager (NLM version 4), and a stand-in for a client machine's own."""
import collections
import enum
import queue
import socketserver
import threading

from .rpc import LAST_FRAGMENT, Connection, Credential, Reader, as_record, opaque, u32, u64

PORTMAP_PROGRAM, NLM_PROGRAM, STATUS_PROGRAM = 100000, 100021, 100024
TEST, LOCK, CANCEL, UNLOCK, GRANTED_CALL = range(1, 6)
AS_MESSAGE, AS_RESULT, FREE_ALL = 5, 10, 23
COOKIE = b"cookie"

Answer = enum.IntEnum("Answer", "GRANTED DENIED NOLOCKS BLOCKED GRACE DEADLOCK ROFS STALE FBIG FAILED", start=0)
Holder = collections.namedtuple("Holder", "exclusive pid offset length")


class Locker:
    """One process on the machine `name`, which has the address `host`. A length of 0 reaches to the end."""

    def __init__(self, server, host="127.0.0.1", name="client", pid=1, boot=1, credential=Credential()):
        self.connection = Connection(server.address, server.port, source=(host, 0))
        self.name, self.pid, self.boot, self.credential = name, pid, boot, credential
        server.clients.append(self.connection)

    def describe(self, handle, offset=0, length=0):
        return opaque(self.name) + opaque(handle) + opaque("owner") + u32(self.pid) + u64(offset) + u64(length)

    def call(self, procedure, arguments):
        return self.connection.call(NLM_PROGRAM, 4, procedure, arguments, self.credential)

    def _ask(self, procedure, arguments):
        reader = self.call(procedure, opaque(COOKIE) + arguments)
        assert reader.opaque() == COOKIE
        return Answer(reader.u32()), reader

    def lock(self, handle, offset=0, length=0, exclusive=True, block=False):
        return self._ask(LOCK, u32(block, exclusive) + self.describe(handle, offset, length) + u32(0, self.boot))[0]

    def unlock(self, handle, offset=0, length=0):
        return self._ask(UNLOCK, self.describe(handle, offset, length))[0]

    def cancel(self, handle, offset=0, length=0, exclusive=True):
        return self._ask(CANCEL, u32(True, exclusive) + self.describe(handle, offset, length))[0]

    def holder(self, handle, offset=0, length=0, exclusive=True):
        """Who stands in the way, or None."""
        answer, reader = self._ask(TEST, u32(exclusive) + self.describe(handle, offset, length))
        if answer == Answer.GRANTED:
            return None
        assert answer == Answer.DENIED
        exclusive, pid, _ = reader.bool(), reader.u32(), reader.opaque()
        return Holder(exclusive, pid, reader.u64(), reader.u64())

    def free_all(self):
        self.call(FREE_ALL, opaque(self.name) + u32(self.boot))


class LockDaemon(socketserver.ThreadingTCPServer):
    """The portmapper and the lock manager of the machine `host`, both on its port 111.

    It answers GRANTED with `verdict`; None hangs up instead."""
    allow_reuse_address = daemon_threads = True

    def __init__(self, host, verdict=Answer.GRANTED):
        super().__init__((host, 111), _Exchange)
        self.verdict, self.calls = verdict, queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next_call(self):
        """(procedure, its arguments)"""
        return self.calls.get(timeout=60)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Exchange(socketserver.StreamRequestHandler):
    def handle(self):
        if not (mark := self.rfile.read(4)):
            return
        reader = Reader(self.rfile.read(Reader(mark).u32() - LAST_FRAGMENT))
        xid, _, _, program, _, procedure, *_ = reader.unpack(">10I")
        if program == PORTMAP_PROGRAM:
            result = opaque("127.0.0.254.0.111")  # the right port on a wrong host, which must be ignored
        else:
            self.server.calls.put((procedure, reader.rest()))
            if procedure != GRANTED_CALL or self.server.verdict is None:
                return
            result = opaque(COOKIE) + u32(self.server.verdict)
        self.wfile.write(as_record(u32(xid, 1, 0, 0, 0, 0) + result))
