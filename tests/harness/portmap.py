"""Calls over UDP, which only the portmapper takes."""
import socket

from .rpc import Credential, encode_call, new_xid, open_reply


def udp_socket(host, port, source=None):
    """Connected, so it hears only replies that come from the address that was called."""
    udp = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    udp.settimeout(60)
    if source:
        udp.bind(source)
    udp.connect((host, port))
    return udp


def call_over_udp(host, port, program, version, procedure, arguments=b"", source=None):
    with udp_socket(host, port, source) as udp:
        udp.send(encode_call(new_xid(), program, version, procedure, arguments, Credential(None)))
        return open_reply(udp.recv(65536))
