"""The fake store must be believable: botocore gets the same answers from it as from MinIO."""
import pytest

from harness import MiB, random_bytes
from harness.buckets import s3_client

pytestmark = pytest.mark.heavy

KEYS = ["a b", "a+b", "a%20b", "a&b<c", "d-1", "d.txt", "d/x", "d/y/z", "e/", "é"]


def listing(s3, name, **query):
    pages = list(s3.get_paginator("list_objects_v2").paginate(Bucket=name, **query))
    return ([(item["Key"], item["Size"], item["ETag"]) for page in pages for item in page.get("Contents", [])],
            [item["Prefix"] for page in pages for item in page.get("CommonPrefixes", [])])


def refusal(s3, call, **arguments):
    with pytest.raises(s3.exceptions.ClientError) as caught:
        call(**arguments)
    return caught.value.response["Error"]["Code"]


def upload_in_parts(s3, name):
    s3.put_object(Bucket=name, Key="base", Body=random_bytes(6 * MiB))
    upload = {"Bucket": name, "Key": "joined"}
    upload["UploadId"] = s3.create_multipart_upload(**upload, Metadata={"mode": "33188"})["UploadId"]
    first = s3.upload_part_copy(**upload, PartNumber=1, CopySource=f"{name}/base",
                                CopySourceRange=f"bytes=1-{5 * MiB}")["CopyPartResult"]
    second = s3.upload_part(**upload, PartNumber=2, Body=b"tail")
    parts = [{"PartNumber": number, "ETag": part["ETag"]} for number, part in enumerate([first, second], 1)]
    return s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})["ETag"]


def observe(store):
    s3, name = s3_client(store.endpoint), store.name
    for key in KEYS:
        s3.put_object(Bucket=name, Key=key, Body=b"" if key.endswith("/") else key.encode())
    yield listing(s3, name)
    yield listing(s3, name, Delimiter="/", MaxKeys=2)
    yield listing(s3, name, Delimiter="/", Prefix="d/")
    yield listing(s3, name, Delimiter="/", StartAfter="d-1")
    ranged = s3.get_object(Bucket=name, Key="a%20b", Range="bytes=1-99")
    yield ranged["ContentRange"], ranged["Body"].read()
    yield refusal(s3, s3.get_object, Bucket=name, Key="a b", IfMatch='"other"')
    yield refusal(s3, s3.get_object, Bucket=name, Key="a b", Range="bytes=3-4")
    yield refusal(s3, s3.get_object, Bucket=name, Key="absent")
    yield refusal(s3, s3.list_objects_v2, Bucket="absent")
    yield upload_in_parts(s3, name)
    s3.copy_object(Bucket=name, Key="copy", CopySource=f"{name}/joined")
    s3.delete_object(Bucket=name, Key="joined")
    yield store.metadata("copy"), store.open_uploads()
    yield store.contents()


def test_the_fake_store_answers_like_minio(fake, bucket):
    for faked, real in zip(observe(fake), observe(bucket), strict=True):
        assert faked == real
