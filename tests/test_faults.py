"""A store that fails: readers wait or get an honest error, and never a wrong answer."""
import time

import pytest

from harness import Blob, KiB, MiB, Status, fails_with, sample_tree, wait_until
from harness.data import same_as

TREE = {"dir/cached": b"cached", "dir/unread": b"unread"}


@pytest.mark.threads
def test_a_quarter_of_all_requests_fail(fake, serve):
    tree = {**sample_tree(), **{f"set/{i // 10}/{i}": Blob(30 * KiB, i) for i in range(100)}}
    fake.quirks.page_size = 7
    server = serve(fake.fill(tree))
    faults = fake.fail([500, 503, "reset", "cut", "ignore-range"], rate=0.25)
    assert {path for path, _ in server.mount().walk()} >= tree.keys()
    server.read_all(list(tree), same_as(tree))
    assert faults.fired >= 25
    assert server.counter("store_retries") > 0


@pytest.mark.parametrize("fault", ["hang", "stall"])
def test_a_stuck_request_is_tried_again_on_a_new_connection(fake, serve, fault):
    blob = fake.put("file", Blob(MiB)).data
    nfs = serve(fake).mount()
    fake.fail(fault, "GET", times=1)
    assert nfs.read(nfs.resolve("file"), patient=False).data == blob[:]
    stuck, *later = fake.requests("GET")
    assert later and stuck.connection not in [request.connection for request in later]


def begin_outage(fake, outage):
    """Returns what ends it."""
    if outage == "down":
        fake.go_down()
        return fake.go_up
    return fake.fail(outage).clear


@pytest.mark.parametrize("outage", ["down", 503, 403, "reset", "hang"])
def test_cached_data_is_served_through_an_outage_and_a_restart(fake, serve, outage):
    server = serve(fake.fill(TREE), "--metadata-ttl", "1s")
    nfs = server.mount()
    assert nfs.listdir() == ["dir"] and nfs.listdir("dir") == ["cached", "unread"]
    assert nfs.read_file("dir/cached") == b"cached"
    end_outage = begin_outage(fake, outage)
    time.sleep(1.1)  # for the TTL to lapse
    for restart in (False, True):
        if restart:
            server.restart(kill=False)
        assert nfs.read_file("dir/cached") == b"cached"
        assert nfs.listdir("dir") == ["cached", "unread"]
    end_outage()
    assert nfs.read_file("dir/unread") == b"unread"
    assert fake.bytes_sent("dir/cached") == len(b"cached")


@pytest.mark.threads
@pytest.mark.parametrize("outage", ["down", 503])
def test_the_rest_waits_for_the_store_to_return(fake, serve, outage):
    server = serve(fake.fill({**TREE, "unlisted/file": b""}), "--prefetch", "off")
    nfs = server.mount()
    file, folder = nfs.resolve("dir/unread"), nfs.resolve("unlisted")
    end_outage = begin_outage(fake, outage)
    read, lookup = nfs.read(file, wait=False), nfs.lookup(folder, "file", wait=False)
    wait_until(lambda: server.counter("store_retries") >= 4, "some retries")
    end_outage()
    assert read.result().data == b"unread" and lookup.result().attributes.size == 0


@pytest.mark.heavy
def test_a_long_wait_ends_in_jukebox_not_in_an_error(fake, serve):
    nfs = serve(fake.fill(TREE)).mount()
    file = nfs.resolve("dir/unread")
    with fake.fail(503), fails_with(Status.JUKEBOX):
        nfs.read(file, patient=False)
    assert nfs.read_file(file) == b"unread"


def test_a_lasting_refusal_is_an_error_with_its_reason_logged(fake, serve):
    server = serve(fake.fill({**TREE, "closed/file": b""}))
    nfs = server.mount()
    file, folder = nfs.resolve("dir/unread"), nfs.resolve("closed")
    with fake.fail(403, key=lambda key: key == "dir/unread" or key.startswith("closed/")):
        for procedure, *arguments in [(nfs.read, file), (nfs.readdir, folder), (nfs.lookup, folder, "file")]:
            with fails_with(Status.ACCES):
                procedure(*arguments)
        assert nfs.read_file("dir/cached") == b"cached"
    assert any("dir/unread" in line and "AccessDenied" in line for line in server.log.splitlines())
    assert nfs.read_file(file) == b"unread" and nfs.listdir(folder) == ["file"]


def test_a_flood_of_refusals_does_not_flood_the_log(fake, serve):
    server = serve(fake.synthesize(300, lambda i: f"{i:03}", 10))
    nfs = server.mount()
    fake.fail(403, "GET")
    for call in [nfs.read(entry.handle, wait=False) for entry in list(nfs.entries())]:
        with fails_with(Status.ACCES):
            call.result()
    assert 0 < server.log.count("AccessDenied") < 150


def test_a_listing_that_breaks_off_is_never_called_complete(fake, serve):
    fake.quirks.page_size = 10
    nfs = serve(fake.synthesize(50, lambda i: f"dir/{i:02}", 10)).mount()
    folder = nfs.resolve("dir")
    with fake.fail(403, "LIST", "dir/", after=2), fails_with(Status.ACCES, Status.IO):
        nfs.listdir(folder)
    assert len(nfs.listdir(folder)) == 50
