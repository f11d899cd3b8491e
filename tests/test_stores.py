"""Stores that differ from AWS, and the ways to reach one: regions, clocks, TLS, proxies and addresses."""
import gzip
import time

import pytest

from harness import Blob, KiB, MiB, Status, bucketnfs, fails_with, free_port, need_root, random_bytes
from harness.s3_model import Response, elements, error, xml
from harness.tls import self_signed

NAMES = [f"{i:02}" for i in range(25)]
TREE = {"dir/file": b"contents"}


def reads_tree(server):
    return server.mount().read_tree() == TREE


def signed_for(request):
    """The region."""
    return request.headers["authorization"].split("/")[2]


def check(fake, *options, **env):
    return bucketnfs("check", *fake.arguments, *options, env={**fake.env, **env})


# Listings

@pytest.mark.parametrize("quirks", [{"empty_pages": 2}, {"list_v1": True}, {"omit_token": True},
                                    {"list_v1": True, "omit_token": True}], ids=str)
def test_listings_are_complete(fake, serve, quirks):
    vars(fake.quirks).update(quirks, page_size=4)
    fake.fill({f"dir/{name}/file" if int(name) % 3 else f"dir/{name}": b"" for name in NAMES})
    nfs = serve(fake, "--writable").mount()
    assert nfs.exists("dir/23/file")
    with fails_with(Status.NOTEMPTY):
        nfs.rmdir(nfs.resolve("dir"), "22")
    assert nfs.listdir("dir") == NAMES


def test_a_store_that_refuses_the_second_form_of_listing_is_asked_for_it_once(fake, serve):
    refusals = fake.fail(lambda request: 501 if "list-type" in request.query else None, "LIST")
    assert reads_tree(serve(fake.fill(TREE)))
    assert [request.status for request in fake.requests("LIST")].count(501) == 1 < refusals.fired


def page(truncated, *keys, **fields):
    contents = "".join(f"<Contents>{elements(Key=key, Size=0, ETag='e')}</Contents>" for key in keys)
    return xml("ListBucketResult", elements(IsTruncated=truncated, **fields) + contents)


def circle_of_three(request):
    return page("true", NextContinuationToken=(int(request.query.get("continuation-token", 0)) + 1) % 3)


SENSELESS_LISTINGS = {
    "the same token": page("true", "dir/00", NextContinuationToken="again"),
    "the same page under new tokens": lambda request: page("true", "dir/00", NextContinuationToken=request.began),
    "a circle of tokens": circle_of_three,
    "no token and no key": page("true"),
    "no token and no order": page("true", "dir/01", "dir/00"),
    "keys from elsewhere": page("false", "other/00"),
    "cut-off XML": "cut-xml",
    "a web page": Response(body=b"<html>Welcome</html>"),
    "no such key": 404,
}


@pytest.mark.parametrize("reply", SENSELESS_LISTINGS)
def test_a_senseless_listing_fails_and_is_not_remembered(fake, serve, reply):
    nfs = serve(fake.fill({f"dir/{name}": b"" for name in NAMES}), "--prefetch", "off").mount()
    folder = nfs.resolve("dir")
    with fake.fail(SENSELESS_LISTINGS[reply], "LIST", "dir/") as rule, fails_with(Status.IO):
        nfs.listdir(folder)
    assert rule.fired < 100
    assert nfs.listdir(folder) == NAMES


def test_keys_for_one_prefix_are_enough(fake, serve):
    fake.fill({f"mine/{key}": data for key, data in TREE.items()})
    refusals = fake.fail(403, key=lambda key: not key.startswith("mine/"))
    assert reads_tree(serve(fake.below("mine")))
    assert refusals.fired == 0


# Reads

def open_file(fake, serve, data, **details):
    fake.put("file", data, **details)
    nfs = serve(fake, "--prefetch", "off").mount()
    return nfs, nfs.resolve("file")


def test_a_store_that_always_ignores_ranges(fake, serve):
    blob = Blob(6 * MiB)
    nfs, file = open_file(fake, serve, blob)
    fake.fail("ignore-range", "GET")
    for offset in (5 * MiB + 1, 100 * KiB, 2 * MiB):
        assert nfs.pread(file, offset, 8 * KiB) == blob[offset:offset + 8 * KiB]


def test_a_cut_body_goes_on_where_it_stopped(fake, serve):
    blob = Blob(200 * KiB)
    nfs, file = open_file(fake, serve, blob)
    fake.fail("cut", "GET", times=3)
    assert nfs.read_file(file) == blob[:]
    assert fake.count("GET") >= 4 and fake.bytes_sent() == len(blob)


def test_a_cut_body_is_not_finished_from_a_new_version(fake, serve):
    nfs, file = open_file(fake, serve, Blob(100 * KiB, 1))

    def replace_and_ignore_the_condition(request):
        fake.put("file", Blob(100 * KiB, 2))
        del request.headers["if-match"]

    fake.fail("cut", "GET", times=1)
    fake.fail(replace_and_ignore_the_condition, "GET")
    with fails_with(Status.STALE):
        nfs.read(file)
    assert nfs.read_file("file") == Blob(100 * KiB, 2)[:]


WRONG_BYTES = {
    "a later range": Response(206, b"ontents", {"ETag": '"e"', "Content-Range": "bytes 1-7/8"}),
    "no range": Response(206, b"whatever", {"ETag": '"e"'}),
    "another size": Response(200, b"other contents", {"ETag": '"e"'}),
    "no ETag": Response(200, b"Sign in!"),
    "a bare 404": Response(404),
    "no bucket": error(404, "NoSuchBucket"),
}


@pytest.mark.parametrize("reply", WRONG_BYTES)
def test_a_doubtful_reply_is_neither_data_nor_a_missing_file(fake, serve, reply):
    nfs, file = open_file(fake, serve, b"contents", etag="e")
    with fake.fail(WRONG_BYTES[reply], "GET"), fails_with(Status.IO):
        nfs.read(file)
    assert nfs.read_file(file) == b"contents"


@pytest.mark.parametrize("store", ["bucket", "fake"])
def test_a_gzipped_object_is_served_as_stored(request, serve, store):
    bucket, plain = request.getfixturevalue(store), random_bytes(KiB) * 100
    stored = gzip.compress(plain)
    if store == "bucket":
        bucket.put("file", stored, ContentEncoding="gzip")
    else:  # as GCS does
        etag = bucket.put("file", stored, headers={"Content-Encoding": "gzip"}).etag
        unzipped = Response(200, plain, {"ETag": f'W/"{etag}"', "x-goog-stored-content-encoding": "gzip"})
        bucket.fail(lambda get: None if get.headers["accept-encoding"] == "gzip" else unzipped, "GET")
    nfs = serve(bucket).mount()
    assert nfs.stat("file").size == len(stored) and nfs.read_file("file") == stored


def test_an_archived_object_fails_at_once_and_a_restored_one_reads(fake, serve):
    fake.put("archived", b"cold", storage_class="GLACIER", archived=True)
    fake.put("restored", b"warm", storage_class="GLACIER")
    server = serve(fake, "--prefetch", "off")
    nfs = server.mount()
    with fails_with(Status.IO):
        nfs.read_file("archived")
    assert fake.count("GET") == 1 and "restore it" in server.log
    assert server.run("preload", "/", check=False).returncode == 1 and fake.count("GET", "restored") == 1
    assert nfs.read_file("restored") == b"warm"


def test_a_passing_denial_is_not_seen(fake, serve):
    nfs, file = open_file(fake, serve, b"contents")
    denials = fake.fail(403, "GET", times=2)
    assert nfs.read_file(file) == b"contents" and denials.fired == 2


def test_connections_are_used_again(fake, serve):
    nfs = serve(fake.fill({name: b"x" for name in NAMES}), "--prefetch", "off").mount()
    assert all(nfs.read_file(name) == b"x" for name in NAMES)
    assert len({request.connection for request in fake.requests()}) < len(NAMES) / 2


# The way to the store

@pytest.mark.parametrize("hint", [
    Response(301, headers={"x-amz-bucket-region": "eu-west-2"}),
    error(400, "AuthorizationHeaderMalformed", Region="eu-west-2")], ids=["header", "element"])
def test_the_region_is_discovered_once(fake, serve, hint):
    fake.fail(lambda request: None if signed_for(request) == "eu-west-2" else hint)
    server = serve(fake.fill(TREE))
    assert reads_tree(server) and "--region eu-west-2" in server.log
    assert [signed_for(request) for request in fake.requests()].count("us-east-1") == 1


def redirect_to(store):
    return lambda request: Response(307, headers={"Location": store.endpoint + request.target})


def test_a_redirect_is_signed_for_its_new_host(new_fake, bucket, serve):
    front = new_fake(name=bucket.name)
    front.fail(redirect_to(bucket.fill(TREE)))
    assert reads_tree(serve(front))


def test_a_circle_of_redirects_ends(fake):
    fake.fail(redirect_to(fake))
    done = check(fake)
    assert done.returncode == 1 and "307" in done.stderr and fake.count() < 10


@pytest.mark.parametrize("offset", [-1200, 1200])
def test_the_clock_of_the_store_is_adopted(fake, serve, offset):
    def check_time(request):
        bounds = [time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + offset + slack)) for slack in (-60, 60)]
        return None if bounds[0] < request.headers["x-amz-date"] < bounds[1] else error(403, "RequestTimeTooSkewed")

    fake.clock_offset = offset
    fake.fail(check_time)
    server = serve(fake.fill(TREE))
    assert reads_tree(server) and server.log.count("clock") == 1
    assert [request.status for request in fake.requests()].count(403) == 1


def test_each_attempt_is_signed_when_it_is_sent(fake, serve):
    nfs, file = open_file(fake, serve, b"contents")
    fake.fail(500, "GET", times=7)  # the pauses add up to over a second
    assert nfs.read_file(file) == b"contents"
    first, *_, last = fake.requests("GET")
    assert first.headers["x-amz-date"] < last.headers["x-amz-date"]


def test_the_requester_pays(fake, serve):
    fake.fail(lambda request: None if "x-amz-request-payer" in request.headers["authorization"] else 403)
    assert check(fake.fill(TREE)).returncode == 1
    assert reads_tree(serve(fake, "--requester-pays"))


def test_an_anonymous_reader_signs_nothing(fake, serve):
    assert reads_tree(serve(fake.fill(TREE), "--anonymous"))
    assert not any("authorization" in request.headers for request in fake.requests())


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_a_proxy_is_used_unless_the_store_is_exempt(fake, serve, variable):
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert reads_tree(serve(fake.fill(TREE).url, "--endpoint", nowhere, env={**fake.env, variable: fake.endpoint}))
    assert all(request.target.startswith(nowhere) for request in fake.requests())
    assert check(fake, **{variable: nowhere, "no_proxy": "127.0.0.1"}).returncode == 0


def test_a_private_authority_must_be_named(new_fake, serve, tmp_path):
    certificate, key, context = self_signed(tmp_path)
    fake = new_fake(tls=context).fill(TREE)

    assert "--ca-bundle" in check(fake).stderr
    assert "PEM" in check(fake, "--ca-bundle", key).stderr
    wrong_name = bucketnfs("check", fake.url, "--endpoint", fake.endpoint_at("localhost"), "--ca-bundle", certificate,
                           env=fake.env)
    assert "not trusted" in wrong_name.stderr and fake.count() == 0
    assert reads_tree(serve(fake, "--ca-bundle", certificate))


def with_hosts(tmp_path, lines):
    """A wrapper for Server: the daemon alone sees these lines as /etc/hosts."""
    need_root()
    (tmp_path / "hosts").write_text("".join(f"{line}\n" for line in lines))
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', tmp_path / "hosts"]


def test_virtual_hosts_and_connections_spread_over_their_addresses(fake, serve, tmp_path):
    addresses = {f"127.0.0.{i}" for i in range(1, 5)}
    wrapper = with_hosts(tmp_path, [f"{address} bucket.store.test" for address in addresses])
    nfs = serve(fake.fill({name: b"x" for name in NAMES}).url, "--endpoint", fake.endpoint_at("store.test"),
                "--addressing", "virtual", env=fake.env, wrapper=wrapper).mount()
    files = [entry.handle for entry in nfs.entries()]
    with fake.hold("GET") as held:
        reads = [nfs.read(file, wait=False) for file in files]
        held.wait(len(NAMES))
    assert all(read.result().data == b"x" for read in reads)
    assert {request.target for request in fake.requests("GET")} == {f"/{name}" for name in NAMES}
    assert {request.address for request in fake.requests("GET")} == addresses


# Metadata

def test_posix_metadata_is_read_as_other_tools_write_it_and_remembered(fake, serve):
    for key, metadata in {"s3fs": {"mode": "33184", "uid": "12", "mtime": "1000.5"}, "dir/": {"mode": "16872"},
                          "rclone": {"mode": "0100600", "mtime": "1000.25"}, "odd": {"mode": "rw"}}.items():
        fake.put(key, b"", mtime=1e9, headers={f"x-amz-meta-{name}": value for name, value in metadata.items()})
    server = serve(fake, "--posix-metadata")
    nfs = server.mount()
    assert {name: nfs.stat(name).mode for name in nfs.listdir()} == {
        "s3fs": 0o640, "dir": 0o750, "rclone": 0o600, "odd": 0o644}
    assert (nfs.stat("s3fs").uid, nfs.stat("s3fs").mtime, nfs.stat("rclone").mtime) == (12, 1000.5e9, 1000.25e9)

    fake.put("odd", b"", mtime=1e9 + 1, headers={"x-amz-meta-mode": "33024"})
    fake.reset_counts()
    server.run("refresh", "/")
    assert nfs.listdir() and nfs.stat("odd").mode == 0o400
    assert fake.count("HEAD", "s3fs") == 0


def test_a_rename_keeps_the_type_and_the_metadata_of_others(bucket, serve):
    bucket.put("old", b"<p>", ContentType="text/html", Metadata={"origin": "camera"})
    server = serve(bucket, "--writable")
    server.mount().move("old", "new")
    server.flush()
    assert bucket.s3.head_object(Bucket=bucket.name, Key="new")["ContentType"] == "text/html"
    assert bucket.metadata("new")["origin"] == "camera"


def test_the_test_write_leaves_no_version_behind(bucket):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    assert check(bucket, "--writable").returncode == 0
    assert not {"Versions", "DeleteMarkers"} & bucket.s3.list_object_versions(Bucket=bucket.name).keys()
