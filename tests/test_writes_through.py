"""With --write-through, what is acknowledged is in the bucket, and servers see each other's work at once."""
import pytest

from harness import MiB, Status, fails_with, in_parallel, random_bytes
from harness.fake_s3 import WRITES
from harness.nfs import GUARDED, UNSTABLE

THROUGH = ("--writable", "--write-through")


def test_each_acknowledged_change_is_in_the_source(source, serve):
    nfs = serve(source, *THROUGH, "--upload-delay", "1h").mount()
    file = nfs.create(nfs.makedirs("dir"), "file").handle
    nfs.write(file, 0, b"stable")
    assert source.contents() == {"dir/file": b"stable"}
    nfs.pwrite(file, 6, b" and committed")
    assert source.contents() == {"dir/file": b"stable and committed"}
    nfs.move("dir/file", "dir/renamed")
    assert list(source.contents()) == ["dir/renamed"]
    nfs.move("dir", "moved")
    assert list(source.contents()) == ["moved/renamed"]
    nfs.unlink("moved/renamed")
    nfs.rmdir(nfs.root, "moved")
    assert source.keys() == []


@pytest.mark.threads
def test_commit_waits_for_the_bucket(fake, serve):
    server = serve(fake, *THROUGH)
    nfs = server.mount()
    file = nfs.create(nfs.root, "file").handle
    with fake.hold(WRITES) as held:
        nfs.write(file, 0, b"data", UNSTABLE)
        commit = nfs.commit(file, wait=False)
        held.wait()
        assert nfs.read_file(file) == b"data" and not commit.done()
    commit.result()
    assert server.restart(lose_state=True).mount().read_tree() == {"file": b"data"}


def test_a_refused_upload_fails_the_commit(fake, serve):
    nfs = serve(fake, *THROUGH).mount()
    file = nfs.create(nfs.root, "file").handle
    with fake.fail(403, WRITES), fails_with(Status.ACCES, Status.IO):
        nfs.pwrite(file, 0, b"data")
    nfs.commit(file)
    assert fake.contents() == {"file": b"data"}


@pytest.mark.heavy
def test_commits_along_the_way_upload_little_twice(fake, serve):
    nfs = serve(fake, *THROUGH).mount()
    data, file = random_bytes(128 * MiB), nfs.create(nfs.root, "checkpoint").handle
    for offset in range(0, len(data), 32 * MiB):
        nfs.pwrite(file, offset, data[offset:offset + 32 * MiB])
    is_right = fake.get("checkpoint") == data
    assert is_right and fake.bytes_received() <= 1.3 * len(data)


@pytest.mark.threads
def test_two_servers_write_shards_one_renames_and_a_third_reads(bucket, serve):
    first, second, reader = (serve(bucket, *THROUGH).mount() for _ in range(3))
    assert reader.listdir() == [] and not reader.exists("ckpt") and not second.exists("ckpt.tmp")
    assert first.listdir(first.makedirs("ckpt.tmp")) == []
    shards = {f"shard-{i}": random_bytes(200_000, i) for i in range(8)}

    def write_half(writer):
        for name in list(shards)[writer is second::2]:
            writer.write_file(f"ckpt.tmp/{name}", shards[name])

    in_parallel(write_half, [first, second])
    first.move("ckpt.tmp", "ckpt")
    assert reader.read_tree("ckpt") == shards
    assert reader.listdir() == second.listdir() == ["ckpt"]
    assert bucket.contents() == {f"ckpt/{name}": data for name, data in shards.items()}


def test_servers_do_not_create_or_remove_over_each_other(bucket, serve):
    first, second = (serve(bucket, *THROUGH).mount() for _ in range(2))
    assert second.listdir(second.makedirs("dir")) == []
    first.write_file("dir/file", b"first")
    with fails_with(Status.NOTEMPTY):
        second.rmdir(second.root, "dir")
    first.write_file("dir/lock", b"first")
    with fails_with(Status.EXIST):
        second.create(*second.locate("dir/lock"), mode=GUARDED)
    assert bucket.contents() == {"dir/file": b"first", "dir/lock": b"first"}
