"""Runs inside the guest. Takes ADDRESS and {port: target}, and joins callers to that loopback port or Unix socket."""
import contextlib
import json
import socket
import sys
import threading


def pour(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(listener, target):
    is_path = isinstance(target, str)
    while True:
        caller, callee = listener.accept()[0], socket.socket(socket.AF_UNIX if is_path else socket.AF_INET)
        callee.connect_ex(target if is_path else ("127.0.0.1", target))
        for ends in (caller, callee), (callee, caller):
            threading.Thread(target=pour, args=ends).start()


for port, target in json.loads(sys.argv[2]).items():
    threading.Thread(target=relay, args=(socket.create_server((sys.argv[1], int(port))), target)).start()
print("ready", flush=True)
threading.Event().wait()
