"""Reading through the Linux NFS client. A boot takes seconds, so each test covers a whole subject."""
import hashlib

from harness import ROOT, Blob, MiB, sample_tree, wait_until
from harness.server import BINARY

HASH_BY_MMAP = """
import hashlib, mmap, sys
with open(sys.argv[1], "rb") as file:
    print(hashlib.sha256(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)).hexdigest(), end="")
"""

READ_WITH_A_PAUSE = """
import hashlib, os, sys
with open(sys.argv[1], "rb", buffering=0) as file:
    names = os.scandir(sys.argv[2])
    first = next(names).name
    digest = hashlib.sha256()
    while data := file.read(1 << 20):
        digest.update(data)
print(digest.hexdigest(), len({first, *(entry.name for entry in names)}), end="")
"""


def test_ordinary_tools_read_a_bucket(bucket, directory, serve, guest):
    tree = {**sample_tree(), "odd/a b+c%20&?#": b"odd", "odd/é\N{BUCKET}": b"odder"}
    directory.fill(tree)
    server = serve(bucket.fill(tree), "--metadata-ttl", "1s", for_guest=True)
    guest.mount(server, options="nolock,actimeo=1")
    archived = guest.run("mkdir /run/copy; tar -C /mnt -c . | tar -C /run/copy -x; diff -r source /run/copy")
    assert "changed" not in archived.stderr
    guest.drop_caches()
    assert guest.python(HASH_BY_MMAP, "/mnt/large").wait().stdout == hashlib.sha256(tree["large"]).hexdigest()
    guest.run("diff -r source /mnt; df /mnt")
    assert "Read-only file system" in guest.run("touch /mnt/new", check=False).stderr

    guest.mount(server, "/dir/sub", at="/run/sub")
    guest.run("diff -r source/dir/sub /run/sub")

    guest.run("test ! -e /mnt/dir/late")
    bucket.fill({"dir/late": b"late", "one": b"2"})
    wait_until(lambda: guest.run("cat /mnt/dir/late /mnt/one", check=False).stdout == "late2", "outside changes")
    assert "fileid changed" not in guest.output("dmesg")


def test_a_read_goes_on_across_kill_and_the_loss_of_the_state_dir(fake, serve, guest):
    blob = fake.put("deep/down/file", Blob(96 * MiB)).data
    fake.fill({f"many/{i:05}": b"" for i in range(3000)})
    server = serve(fake, "--cache-size", "32M", for_guest=True)
    guest.mount(server)

    def hold_from(offset):
        return fake.fail(lambda request: "hold" if request.span.stop > offset else None, "GET")

    holds = [hold_from(32 * MiB), hold_from(64 * MiB)]
    reader = guest.python(READ_WITH_A_PAUSE, "/mnt/deep/down/file", "/mnt/many")
    for hold, lose_state in zip(holds, (False, True)):
        wait_until(lambda: server.counter("read_bytes") >= 16 * MiB, "the reader to get under way")
        server.restart(lose_state=lose_state)
        hold.clear()
    assert reader.wait().stdout == f"{hashlib.sha256(blob[:]).hexdigest()} 3000"


def test_quickstart_mounts_where_the_kernel_can(guest):
    output = guest.output(f"modprobe nfsv3; TMPDIR=/run BUCKETNFS={BINARY} {ROOT}/scripts/quickstart")
    assert "through a kernel mount" in output and "read hello.txt: 21 bytes" in output
    assert " nfs " not in guest.output("cat /proc/mounts")
