"""What a client holds stays good across restarts and servers, and never leads to another version's bytes."""
import pytest

from harness import Blob, MiB, NfsError, Status, fails_with, random_bytes, wait_until
from harness.nfs import REG

DEEP = "/".join(f"level{depth}" for depth in range(20)) + "/leaf"
TREE = {key: key.encode() for key in ["top", "a/one", "a/b/two", "a/b/c/three", "z/last", DEEP]}


def after_kill(server, serve):
    return server.restart()


def after_clean_stop(server, serve):
    return server.restart(kill=False)


def after_losing_the_state_dir(server, serve):
    return server.restart(lose_state=True)


def on_another_server(server, serve):
    return serve(server.source)


each_upheaval = pytest.mark.parametrize(
    "upheaval", [after_kill, after_clean_stop, after_losing_the_state_dir, on_another_server])


@each_upheaval
def test_old_handles_work_with_no_new_lookup(source, serve, upheaval):
    server = serve(source.fill(TREE))
    held = dict(server.mount().walk())
    nfs = upheaval(server, serve).client()
    for path, entry in sorted(held.items(), key=lambda item: -len(item[0])):
        now, then = nfs.getattr(entry.handle), entry.attributes
        assert (now.type, now.fileid, now.fsid) == (then.type, then.fileid, then.fsid), path
        if then.type == REG:
            assert now == then and nfs.read_file(entry.handle) == TREE[path]
    assert nfs.lookup(held["a/b"].handle, "..").handle == held["a"].handle
    assert {path: entry.handle for path, entry in nfs.mount().walk()} == {
        path: entry.handle for path, entry in held.items()}


@each_upheaval
def test_a_listing_goes_on_from_an_old_cookie(fake, serve, upheaval):
    names = [f"{i:04}" for i in range(2500)]
    server = serve(fake.fill({f"dir/{name}": b"" for name in names}))
    nfs = server.mount()
    folder, first = nfs.resolve("dir"), list(nfs.entries("dir", plus=False))
    nfs = upheaval(server, serve).client()
    page = nfs.readdir(folder, first[2200].cookie)
    assert page.entries and page.entries == first[2201:][:len(page.entries)]


def test_a_handle_is_found_again_without_walking_the_bucket(fake, serve):
    server = serve(fake.synthesize(40_000, lambda i: f"{i // 2000:02}/{i // 100 % 20:02}/{i % 100:02}", 10),
                   "--prefetch", "off")
    file = server.mount().resolve("17/13/42")
    server.restart(lose_state=True)
    fake.reset_counts()
    assert server.client().read_file(file) == fake.get("17/13/42")
    assert fake.count("LIST") <= 10


def test_attributes_never_waver(fake, serve):
    """A listing gives times in milliseconds and a HEAD in seconds."""
    for key in ("dir/file", "dir/sub/file"):
        fake.put(key, b"data", mtime=1700000000.789)
    server = serve(fake, "--metadata-ttl", "1s")
    nfs = server.mount()
    handles = [nfs.resolve(path) for path in ("", "dir", "dir/file", "dir/sub", "dir/sub/file")]

    def attributes():
        return [nfs.getattr(handle) for handle in handles]

    first = attributes()
    nfs.read_tree()
    assert attributes() == first
    fake.reset_counts()
    wait_until(lambda: nfs.listdir("dir") and fake.count("LIST", "dir/") >= 2, "two refreshes")
    assert attributes() == first
    server.restart(kill=False)
    assert attributes() == first
    server.restart()
    nfs.read_tree()
    assert attributes() == first


OLD = random_bytes(40 * MiB, "old")
CHANGES = {
    "same size and time": lambda fake: fake.put("file", Blob(len(OLD)), mtime=1700000000),
    "shrunk": lambda fake: fake.put("file", b"short"),
    "deleted": lambda fake: fake.delete("file"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_object_changes_under_a_reader(fake, serve, change):
    fake.put("file", OLD, etag="old", mtime=1700000000)
    server = serve(fake, "--metadata-ttl", "never", "--prefetch", "off")
    nfs = server.mount()
    old = nfs.resolve("file")
    assert nfs.pread(old, 0, 4096) == OLD[:4096]
    CHANGES[change](fake)
    with fails_with(Status.STALE):
        for offset in range(0, len(OLD), MiB):
            assert nfs.pread(old, offset, MiB) == OLD[offset:offset + MiB]
    assert all("if-match" in request.headers for request in fake.requests("GET"))
    assert server.counter("stale_handles") >= 1
    if change == "deleted":
        assert not nfs.exists("file") and nfs.listdir() == []
    else:
        assert nfs.resolve("file") != old
        assert nfs.pread("file", 0, 2 * MiB) == fake.get("file")[:2 * MiB]


def test_a_replaced_file_gets_a_new_handle_and_new_bytes(source, serve):
    source.put("file", b"first")
    server = serve(source, "--metadata-ttl", "1s")
    nfs = server.mount()
    old = nfs.resolve("file")
    assert nfs.read_file(old) == b"first"
    source.put("file", b"other")
    wait_until(lambda: nfs.resolve("file") != old, "the new version")
    assert nfs.read_file("file") == b"other"
    for _ in range(2):
        try:
            assert nfs.read_file(old) == b"first"
        except NfsError as error:
            assert error.status == Status.STALE
        server.restart(lose_state=True)


def test_a_handle_of_another_source_is_stale(new_fake, serve):
    one, other = (serve(new_fake(name=name).fill({"file": b"same"})).mount() for name in ("one", "other"))
    with fails_with(Status.STALE):
        other.read(one.resolve("file"))


@pytest.mark.heavy
@pytest.mark.parametrize("key_of", [lambda i: f"all/{i:07}", lambda i: f"{i // 1000:04}/{i % 1000:03}"],
                         ids=["flat", "in folders"])
def test_two_million_keys_take_bounded_memory(fake, serve, key_of):
    server = serve(fake.synthesize(2_000_000, key_of, 10), "--metadata-ttl", "never")
    nfs = server.mount()
    first = nfs.resolve(key_of(0))
    seen = 0
    for folder in list(nfs.entries()):
        for entry in nfs.entries(folder.handle, plus=False, count=MiB):
            assert f"{folder.name}/{entry.name}" == key_of(seen)
            seen += 1
    assert seen == 2_000_000
    assert nfs.read_file(first) == fake.get(key_of(0))
    assert server.memory() < 256 * MiB

    server.restart(kill=False)
    fake.reset_counts()
    assert nfs.stat(first).size == nfs.stat(key_of(1_999_999)).size == 10
    assert fake.count() == 0
