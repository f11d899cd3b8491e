"""Directories: paging, cookies, freshness, and keys that are awkward as names."""
import itertools
import unicodedata

import pytest

from harness import Status, fails_with, wait_until
from harness.nfs import DIR

ODD_NAMES = ["a b", "a+b", "a%20b", "100%", "q?x#y", "a&b<c", "\"quoted'", "back\\slash", " edges ", "~*;=:@,",
             "\N{BUCKET}", "Case", "case", "...", ".hidden", "n" * 255,
             unicodedata.normalize("NFC", "é"), unicodedata.normalize("NFD", "é")]
CONTROL_NAMES = ["new\nline", "carriage\rreturn", "tab\t"]
NAMES_BEYOND_XML = ["bell\x07", "\x01\x1f\x7f"]


def as_files_and_folders(names):
    keys = [*(f"files/{name}" for name in names), *(f"folders/{name}/{name}" for name in names)]
    return {key: key.encode() for key in keys}


def test_odd_names(source, serve):
    tree = as_files_and_folders(ODD_NAMES + CONTROL_NAMES)
    server = serve(source.fill(tree))
    assert server.mount().read_tree() == tree
    nfs = server.restart(lose_state=True).mount()
    assert {key: nfs.read_file(key) for key in tree} == tree


@pytest.mark.parametrize("quirk, value", [("space", "+"), ("space", "%20"), ("ignore_encoding", True)])
def test_odd_names_however_the_store_spells_them(fake, serve, quirk, value):
    setattr(fake.quirks, quirk, value)
    fake.quirks.page_size = 3
    tree = as_files_and_folders(ODD_NAMES + CONTROL_NAMES + ([] if fake.quirks.ignore_encoding else NAMES_BEYOND_XML))
    assert serve(fake.fill(tree)).mount().read_tree() == tree


def test_keys_that_no_file_can_have_are_skipped(fake, serve):
    good = {"d/x": b"x", "d/y": b"y", "z": b"z", "lead": b"lead"}
    bad = ["d//x", "/lead", "d/./y", "d/../z", "d/" + "n" * 256, "d/" + "é" * 128 + "/below"]
    server = serve(fake.fill({**good, **dict.fromkeys(bad, b"alias")}), "--metadata-ttl", "1s")
    nfs = server.mount()
    assert nfs.read_tree() == good
    assert {path: nfs.read_file(path) for path in ("d/./y", "d/../z")} == {"d/./y": b"y", "d/../z": b"z"}
    assert server.counter("keys_skipped") >= len(bad)
    mentions = server.log.lower().count("skip")
    assert mentions >= 1
    fake.reset_counts()
    wait_until(lambda: nfs.listdir("d") and fake.count("LIST", "d/") >= 2, "two refreshes")
    assert server.log.lower().count("skip") == mentions


@pytest.mark.parametrize("first", ["lookup", "listing"])
@pytest.mark.parametrize("page_size, unsorted", [(1000, False), (1, False), (1, True), (2, True)])
def test_a_directory_hides_a_file_of_its_name(fake, serve, page_size, unsorted, first):
    fake.quirks.page_size, fake.quirks.unsorted = page_size, unsorted
    keys = ["out", "out-1", "out.txt", "out/f", "out0", "out-1-a", "out-1/g"]
    nfs = serve(fake.fill({key: key.encode() for key in keys})).mount()
    if first == "lookup":
        assert nfs.stat("out").type == DIR
    listed = [(entry.name, entry.attributes.type == DIR) for entry in nfs.entries()]
    assert sorted(listed) == [("out", True), ("out-1", True), ("out-1-a", False), ("out.txt", False), ("out0", False)]
    assert nfs.read_file("out/f") == b"out/f"


@pytest.mark.parametrize("first", ["lookup", "listing"])
@pytest.mark.parametrize("markers", [["e/"], ["e_$folder$"], ["e/", "e_$folder$"]], ids=" ".join)
def test_a_marker_is_an_empty_directory(fake, serve, markers, first):
    nfs = serve(fake.fill(dict.fromkeys(markers, b""))).mount()
    if first == "lookup":
        assert nfs.stat("e").type == DIR
    assert nfs.listdir() == ["e"]
    assert nfs.listdir("e") == []


def test_a_listing_of_several_pages(source, serve):
    names = [f"{i:04}" for i in range(1100)]
    nfs = serve(source.fill({name: b"" for name in names})).mount()
    entries = list(nfs.entries(count=4096))
    assert [entry.name for entry in entries] == names
    cookies = {entry.cookie for entry in entries}
    assert len(cookies) == len(names) and 0 < min(cookies) and max(cookies) < 1 << 63


def test_a_listing_needs_no_head_and_is_remembered(fake, serve):
    server = serve(fake.synthesize(2500, lambda i: f"dir/{i:04}", 10), "--prefetch", "off")
    nfs = server.mount()
    folder = nfs.resolve("dir")
    fake.reset_counts()
    assert [entry.attributes.size for entry in nfs.entries(folder)] == [10] * 2500
    assert fake.count() == fake.count("LIST")
    fake.reset_counts()
    assert len(nfs.listdir(folder)) == 2500 and nfs.exists("dir/1234") and not nfs.exists("dir/absent")
    assert fake.count() == 0


@pytest.mark.threads
def test_one_listing_across_kinds_verifiers_a_refresh_and_a_restart(fake, serve):
    lasting = [f"{i:04}" for i in range(0, 1200, 2)]
    fake.quirks.page_size = 100
    server = serve(fake.fill(dict.fromkeys(lasting, b"")))
    nfs = server.mount()
    seen, cookie, old_verifier = [], 0, nfs.readdir(nfs.root).verifier
    for turn in itertools.count():
        procedure = nfs.readdirplus if turn % 2 else nfs.readdir
        page = procedure(nfs.root, cookie, old_verifier if turn % 3 else bytes(8), count=2048)
        seen += [entry.name for entry in page.entries if entry.name not in (".", "..")]
        if page.eof:
            break
        cookie = page.entries[-1].cookie
        if turn == 2:
            fake.fill({"0001": b"", "1101": b""})
            fake.delete(seen[-1])
            server.run("refresh", "/")
        if turn in (5, 8):
            server.restart(lose_state=turn == 8)
    assert turn > 8
    assert [name for name in seen if name != "1101"] == lasting


def test_an_unknown_cookie_never_ends_a_listing_quietly(fake, serve):
    nfs = serve(fake.fill({"a": b"", "b": b""})).mount()
    with fails_with(Status.BAD_COOKIE, Status.IO, Status.INVAL):
        nfs.readdir(nfs.root, 0x1234_5678_9abc)


@pytest.mark.parametrize("learned_by", ["lookup", "listing"])
def test_a_new_object_moves_the_time_of_its_directory(source, serve, learned_by):
    """A client that has cached a name's absence asks for nothing but the directory's attributes."""
    nfs = serve(source.fill({"dir/old": b""}), "--metadata-ttl", "1s").mount()
    folder = nfs.resolve("dir")
    assert not nfs.exists("dir/new") if learned_by == "lookup" else nfs.listdir(folder) == ["old"]
    before = nfs.getattr(folder).mtime
    source.put("dir/new", b"new")
    wait_until(lambda: nfs.getattr(folder).mtime > before, "the directory's time to move", timeout=20)
    assert nfs.read_file("dir/new") == b"new"
    assert nfs.listdir(folder) == ["new", "old"]


def test_what_is_deleted_outside_goes_away(fake, serve):
    nfs = serve(fake.fill({"stays": b"", "file": b"", "dir/file": b""}), "--metadata-ttl", "1s").mount()
    assert len(nfs.read_tree()) == 3
    fake.delete("file")
    fake.delete("dir/file")
    wait_until(lambda: nfs.listdir() == ["stays"], "the listing to shrink", timeout=20)
    assert not nfs.exists("file") and not nfs.exists("dir")


def test_fixed_data_is_listed_once_for_good(fake, serve):
    server = serve(fake.fill({"dir/file": b"x"}), "--metadata-ttl", "never")
    nfs = server.mount()
    nfs.read_tree()
    server.restart(kill=False)
    fake.reset_counts()
    assert nfs.read_tree() == {"dir/file": b"x"}
    assert fake.count() == 0


@pytest.mark.threads
def test_the_first_page_and_lookups_do_not_wait_for_a_huge_listing(fake, serve):
    nfs = serve(fake.synthesize(1_000_000, lambda i: f"all/{i:07}", 10)).mount()
    folder = nfs.resolve("all")
    with fake.hold("LIST", "all/", after=1):
        assert "0000000" in [entry.name for entry in nfs.readdirplus(folder, patient=False).entries]
        assert nfs.lookup(folder, "0999999", patient=False).attributes.size == 10
        with fails_with(Status.NOENT):
            nfs.lookup(folder, "0500000x", patient=False)


@pytest.mark.threads
def test_a_huge_folder_is_listed_in_parallel_ranges(fake, serve):
    fake.latency = 0.1
    fake.quirks.page_size = 100
    nfs = serve(fake.synthesize(20_000, lambda i: f"img_{i:07}.jpg", 10)).mount()
    assert [entry.name for entry in nfs.entries(plus=False, count=1 << 20)] == fake.keys()
    assert fake.most_in_flight >= 4
    assert fake.count("LIST") <= 2 * 200
