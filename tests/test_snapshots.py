"""--as-of: a versioned bucket as it stood."""
import contextlib
import datetime
import http.client
import time
import urllib.parse

import pytest

from harness import Status, fails_with
from harness.s3_model import Response, elements, xml

THEN = {"same": b"same", "changed": b"second", "deleted later": b"was here", "a+b/deep/file": b"deep",
        "back": b"returned"}


def now():
    """Clear of the writes on either side, whose times the store rounds to milliseconds."""
    time.sleep(0.01)
    moment = datetime.datetime.now(datetime.timezone.utc).isoformat()
    time.sleep(0.01)
    return moment


def set_versioning(bucket, status):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": status})


@pytest.fixture
def history(bucket):
    """Returns the time at which the bucket held THEN."""
    bucket.put("same", b"same")  # before versioning, so it has no version id
    set_versioning(bucket, "Enabled")
    bucket.fill({key: b"first" for key in ("changed", "back", "deleted before", "emptied/file")})
    for key in ("back", "deleted before", "emptied/file"):
        bucket.delete(key)
    bucket.fill({key: data for key, data in THEN.items() if key != "same"})
    moment = now()
    for _ in range(25):
        bucket.put("changed", b"later")
    bucket.fill({key: b"later" for key in ["added", "deleted before", "emptied/file", "new/file", "same/file",
                                           *(f"a+b/{i}" for i in range(25))]})
    for key in ("deleted later", "a+b/deep/file"):
        bucket.delete(key)
    return moment


def assert_as_then(nfs):
    assert nfs.listdir() == sorted({key.split("/")[0] for key in THEN})
    assert nfs.read_tree() == THEN


@pytest.mark.parametrize("first", ["listing", "lookup"])
def test_the_past_is_served_exactly(bucket, history, serve, first):
    nfs = serve(bucket, "--as-of", history).mount()
    if first == "lookup":
        assert {key: nfs.read_file(key) for key in THEN} == THEN
        assert not any(map(nfs.exists, ["added", "deleted before", "emptied", "new", "a+b/0"]))
    assert_as_then(nfs)


def test_versions_that_span_pages(bucket, history, new_fake, serve):
    front = new_fake(name=bucket.name)
    bucket.s3.put_bucket_policy(Bucket=bucket.name, Policy=f"""{{"Version": "2012-10-17", "Statement": [{{
        "Effect": "Allow", "Principal": "*", "Action": "s3:*",
        "Resource": ["arn:aws:s3:::{bucket.name}", "arn:aws:s3:::{bucket.name}/*"]}}]}}""")
    front.fail(lambda request: relay_in_small_pages(request, bucket))
    assert_as_then(serve(front, "--as-of", history, "--anonymous").mount())
    assert any("version-id-marker" in request.query for request in front.requests())


def relay_in_small_pages(request, bucket):
    query = {**request.query, "max-keys": 2} if "versions" in request.query else request.query
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", bucket.port)) as connection:
        connection.request(request.method, f"{request.target.partition('?')[0]}?{urllib.parse.urlencode(query)}")
        reply = connection.getresponse()
        return Response(reply.status, reply.read(), {"ETag": reply.getheader("ETag", "")})


def test_handles_outlive_later_changes_and_a_lost_state_dir(bucket, history, serve):
    server = serve(bucket, "--as-of", history)
    nfs = server.mount()
    file = nfs.resolve("changed")
    set_versioning(bucket, "Suspended")
    bucket.delete("changed")
    server.restart(lose_state=True)
    assert nfs.read_file(file) == THEN["changed"]
    with fails_with(Status.ROFS):
        nfs.create(nfs.root, "new")


def test_one_state_dir_serves_one_time_after_another(bucket, history, serve):
    server = serve(bucket, "--as-of", now())
    assert server.mount().read_file("changed") == b"later"
    server.options = ["--as-of", history]
    assert_as_then(server.restart(kill=False).mount())


def test_the_metadata_is_that_of_the_time(bucket, serve):
    set_versioning(bucket, "Enabled")
    bucket.put("file", b"", Metadata={"mode": str(0o100600)})
    moment = now()
    bucket.put("file", b"", Metadata={"mode": str(0o100666)})
    assert serve(bucket, "--as-of", moment, "--posix-metadata").mount().stat("file").mode == 0o600


def test_an_unversioned_bucket_is_refused(bucket, serve):
    status, words = serve(bucket.fill(THEN), "--as-of", now(), start=False).refusal()
    assert status == 1 and "versioned" in words


@pytest.mark.parametrize("version", ["v1", "null"])
def test_keys_that_may_not_ask_about_versioning_go_by_the_versions_listed(fake, serve, version):
    listed = elements(Key="file", VersionId=version, Size=0, ETag="e", LastModified="2020-01-01T00:00:00Z")
    listing = xml("ListVersionsResult", f"<IsTruncated>false</IsTruncated><Version>{listed}</Version>")
    fake.fail(lambda request: 403 if "versioning" in request.query else listing)
    server = serve(fake, "--as-of", now(), start=False)
    if version == "null":
        assert "s3:GetBucketVersioning" in server.refusal()[1]
    else:
        assert server.start().mount().listdir() == ["file"]
