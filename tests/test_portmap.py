"""The portmapper, and the refusals that steer a client to NFS version 3."""
import contextlib
import functools
import itertools
import re
import socket
import subprocess

import pytest

from harness import Credential, RpcError, free_port, need_program, need_root
from harness.locks import NLM_PROGRAM, PORTMAP_PROGRAM, STATUS_PROGRAM
from harness.nfs import MOUNT_PROGRAM, NFS_PROGRAM
from harness.portmap import call_over_udp, udp_socket
from harness.rpc import Connection, Reader, encode_call, opaque, u32

SET, UNSET, GET, DUMP, CALLIT, GET_VERSION = 1, 2, 3, 4, 5, 9
TCP, UDP, NFSACL_PROGRAM = 6, 17, 100227
SERVED = [(NFS_PROGRAM, 3), (MOUNT_PROGRAM, 3), (NLM_PROGRAM, 4)]


@pytest.fixture
def mapped(directory, serve):
    port = free_port()
    server = serve(directory, "--portmap", f"127.0.0.1:{port}")
    server.portmap_port = port
    return server


@pytest.fixture(params=["tcp", "udp"])
def ask(request, mapped, cleanup):
    """ask(version, procedure, arguments)"""
    place = "127.0.0.1", mapped.portmap_port
    if request.param == "udp":
        return functools.partial(call_over_udp, *place, PORTMAP_PROGRAM)
    return functools.partial(cleanup.enter_context(contextlib.closing(Connection(*place))).call, PORTMAP_PROGRAM)


def refusal(call, *arguments):
    with pytest.raises(RpcError) as caught:
        call(*arguments)
    return caught.value.status, *caught.value.details


def mapping(program, version, netid):
    return u32(program, version) + opaque(netid) + opaque("") + opaque("")


def universal(host, port):
    return f"{host}.{port >> 8}.{port & 255}"


def rpcinfo():
    """{(program, version): port} of the services over TCP, as the system's own tool sees them."""
    table = subprocess.run([need_program("rpcinfo"), "-p", "127.0.0.1"], capture_output=True, text=True,
                           check=True).stdout
    return {(int(program), int(version)): int(port)
            for program, version, port in re.findall(r"(\d+) +(\d+) +tcp +(\d+)", table)
            if int(program) != PORTMAP_PROGRAM}


def test_other_versions_and_programs_are_refused_and_the_connection_goes_on(directory, serve):
    nfs = serve(directory).mount()
    call, first_socket = nfs.connection.call, nfs.connection.socket
    assert refusal(call, NFS_PROGRAM, 4, 0) == ("PROG_MISMATCH", 3, 3)
    assert refusal(call, NFS_PROGRAM, 4, 1, opaque("") + u32(2, 1, 24)) == ("PROG_MISMATCH", 3, 3)
    assert refusal(call, MOUNT_PROGRAM, 1, 0) == ("PROG_MISMATCH", 3, 3)
    assert refusal(call, NLM_PROGRAM, 3, 0) == ("PROG_MISMATCH", 4, 4)
    assert refusal(call, NFSACL_PROGRAM, 3, 0) == ("PROG_UNAVAIL",)
    assert refusal(call, NFSACL_PROGRAM, 3, 1, opaque(nfs.root) + u32(15)) == ("PROG_UNAVAIL",)
    assert refusal(call, NFS_PROGRAM, 3, 22) == ("PROC_UNAVAIL",)
    assert refusal(call, NFS_PROGRAM, 3, 1, u32(2**32 - 1)) == ("GARBAGE_ARGS",)
    assert nfs.listdir() == [] and nfs.connection.socket is first_socket


def test_every_version_names_the_nfs_port(mapped, ask):
    for program, version in SERVED:
        assert ask(2, GET, u32(program, version, TCP, 0)).u32() == mapped.port
        assert ask(2, GET, u32(program, version, UDP, 0)).u32() == 0
        for binder, procedure in [(3, GET), (4, GET), (4, GET_VERSION)]:
            assert ask(binder, procedure, mapping(program, version, "tcp")).string() == universal(
                "127.0.0.1", mapped.port)
            assert ask(binder, procedure, mapping(program, version, "udp")).string() == ""
    assert ask(4, GET_VERSION, mapping(NFS_PROGRAM, 4, "tcp")).string() == ""
    assert ask(2, GET, u32(STATUS_PROGRAM, 1, UDP, 0)).u32() == 0
    assert refusal(ask, 5, 0) == ("PROG_MISMATCH", 2, 4)
    assert refusal(ask, 3, GET, u32(1, 1, 5000)) == ("GARBAGE_ARGS",)


def test_the_map_cannot_be_changed(mapped, ask):
    assert not ask(2, UNSET, u32(NFS_PROGRAM, 3, TCP, 0)).bool()
    assert not ask(2, SET, u32(NFS_PROGRAM, 3, TCP, 1)).bool()
    assert ask(2, GET, u32(NFS_PROGRAM, 3, TCP, 0)).u32() == mapped.port


def test_no_datagram_gets_a_much_longer_reply(mapped):
    arguments = [b"", u32(NFS_PROGRAM, 3, TCP, 0), mapping(PORTMAP_PROGRAM, 4, "")]
    with udp_socket("127.0.0.1", mapped.portmap_port) as udp:
        for xid, (version, procedure, body) in enumerate(itertools.product(range(1, 6), range(14), arguments)):
            call = encode_call(xid, PORTMAP_PROGRAM, version, procedure, body, Credential(None))
            udp.send(call[:xid % 24])
            udp.send(call)
            if procedure != CALLIT:  # a reply to that, or to the stump, would be received here instead
                reply = udp.recv(65536)
                assert Reader(reply).u32() == xid and len(reply) <= len(call)


@pytest.mark.parametrize("every, called", [("0.0.0.0", "127.0.0.9"), ("::", "127.0.0.9"), ("::", "::1")])
def test_the_answer_is_the_address_that_was_called(directory, serve, every, called):
    need_root()
    place = f"[{every}]:111" if ":" in every else f"{every}:111"
    server = serve(directory, "--portmap", place, "--allow", "127.0.0.1", host=every)
    reply = call_over_udp(called, 111, PORTMAP_PROGRAM, 4, GET, mapping(NFS_PROGRAM, 3, "tcp"))
    assert reply.string() == universal(called, server.port)


def test_it_runs_by_default_only_beside_port_2049(directory, serve):
    need_root()
    serve(directory)
    with pytest.raises(ConnectionRefusedError):
        call_over_udp("127.0.0.1", 111, PORTMAP_PROGRAM, 2, 0)
    serve(directory, port=2049)
    assert rpcinfo() == dict.fromkeys(SERVED, 2049)


def test_a_port_that_is_taken_is_a_notice(directory, serve):
    with socket.create_server(("127.0.0.1", 0)) as other:
        server = serve(directory, "--portmap", f"127.0.0.1:{other.getsockname()[1]}")
    assert server.mount().listdir() == []
    assert "no portmapper" in server.log and f"mountport={server.port}" in server.log


def test_it_registers_with_rpcbind_and_leaves_other_servers_alone(directory, serve, beside_rpcbind):
    first = serve(directory, port=2049, wrapper=beside_rpcbind)
    assert rpcinfo() == dict.fromkeys(SERVED, 2049)
    second = serve(directory, "--portmap", "127.0.0.1:111", wrapper=beside_rpcbind)
    second.stop()
    assert "no portmapper" in second.log and rpcinfo() == dict.fromkeys(SERVED, 2049)
    first.restart()
    first.stop()
    assert rpcinfo() == {}
