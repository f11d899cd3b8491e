"""The Linux client with no mount options: finding the server, and locking."""
import json

import h5py
import pytest

from harness import HOST_ADDRESS, wait_until
from harness.locks import Answer, Locker
from harness.server import BINARY

START_LOCKING = "mkdir -p /run/rpcbind; rpcbind; rpc.statd --no-notify"
MOUNT = f"{START_LOCKING}; timeout 60 mount -t nfs {HOST_ADDRESS}:/ /mnt"

READ_WITH_LOCKS = """
import fcntl, h5py
with open("/mnt/text") as file:
    fcntl.lockf(file, fcntl.LOCK_SH, 2, 1)
    fcntl.lockf(file, fcntl.LOCK_UN)
with h5py.File("/mnt/data.h5", "r", locking=True) as file:
    print(file["numbers"][:].sum())
"""

# Linux asks again after 30 seconds, so the alarm tells a callback from a poll.
WAIT_AND_HOLD = """
import fcntl, os, signal, sys, time
file = open("/mnt/f", "r+")
try:
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 5)
    sys.exit("no conflict")
except BlockingIOError:
    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 100)
signal.alarm(28)
fcntl.lockf(file, fcntl.LOCK_EX, 10, 5)
signal.alarm(0)
open("/run/holding", "w")
while not os.path.exists("/run/done"):
    time.sleep(0.05)
"""


def count(server, state):
    return json.loads(server.run("locks", "--json").stdout)[state]


@pytest.mark.parametrize("portmapper", ["built-in", "rpcbind"])
def test_a_mount_with_no_options(request, directory, serve, guest, portmapper):
    with h5py.File(directory.fill({"text": b"hello"}).path / "data.h5", "w") as file:
        file["numbers"] = range(101)
    wrapper = request.getfixturevalue("beside_rpcbind") if portmapper == "rpcbind" else ()
    serve(directory, for_guest=True, port=2049, wrapper=wrapper)

    guest.run(MOUNT)
    assert "vers=3" in guest.output("grep ' /mnt ' /proc/mounts")
    assert guest.output(f"showmount --no-headers -e {HOST_ADDRESS}").split()[0] == "/"
    assert guest.output("df --output=source,fstype /mnt | tail -1").split() == [f"{HOST_ADDRESS}:/", "nfs"]
    assert guest.output("timeout 60 flock --shared /mnt/text cat /mnt/text") == "hello"
    assert guest.python(READ_WITH_LOCKS).wait().stdout == "5050\n"
    guest.run("umount /mnt")


def test_the_default_rule_admits_the_kernels_own_client(directory, guest):
    directory.put("text", b"hello")
    assert guest.output(f"""
        {BINARY} serve {directory.path} --state-dir /run/state --cache-size 16M >/run/log 2>&1 &
        timeout 60 sh -c 'until ss -Hltn sport 2049 | grep -q .; do sleep 0.1; done' || cat /run/log
        timeout 60 mount -t nfs -o nolock 127.0.0.1:/ /mnt; cat /mnt/text; umount /mnt
        kill $!; wait $!""") == "hello"


def test_locks_between_machines(directory, serve, guest):
    server = serve(directory.fill({"f": b"data"}), "--writable", for_guest=True, port=2049)
    file, rival = server.mount().resolve("f"), Locker(server)
    guest.run(MOUNT)

    rival.lock(file, 0, 10)
    assert guest.run("flock --timeout 1 /mnt/f true", check=False).returncode == 1
    assert count(server, "waiting") == 0
    waiter = guest.python(WAIT_AND_HOLD)
    wait_until(lambda: count(server, "waiting") == 1, "the guest to wait")
    rival.unlock(file)
    guest.run("timeout 60 sh -c 'until [ -e /run/holding ]; do sleep 0.1; done'")

    server.restart()
    assert rival.holder(file, 0, 50)[2:] == (5, 10)
    guest.run("touch /run/done")
    waiter.wait()
    wait_until(lambda: rival.holder(file) is None, "the locks to end with their process")

    # This is what a client runs as it boots.
    guest.run("flock /mnt/f sleep 1000 >/dev/null 2>&1 &")
    wait_until(lambda: rival.holder(file), "the guest's lock")
    guest.run("sm-notify -f")
    wait_until(lambda: rival.lock(file) == Answer.GRANTED, "the reboot to free the lock")
