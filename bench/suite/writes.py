"""Workloads that write."""
from dataclasses import replace

from .report import US, Row
from .rig import READERS, Result, Rig
from .servers import Bucketnfs
from .store import DataSet, one_file
from .system import GIB, KIB, MIB

KERNEL_WRITEBACK = {"workers": 40}


def write_to_ganesha(rig: Rig, data: DataSet, **options: object) -> list[Result]:
    results = []
    for ganesha in rig.ganesha(rig.directory("files")):
        rig.cold()
        results.append(rig.load(ganesha, "write", data, **options))
        rig.load(ganesha, "epoch", data, **READERS)
        ganesha.close()
    return results


def write_to_us(rig: Rig, us: Bucketnfs, data: DataSet, **options: object) -> tuple[Result, float]:
    """The writing, and the seconds from its start until all is in the bucket."""
    rig.cold()
    result = rig.load(us, "write", data, **options)
    flush = rig.control(us, "flush", "/")
    rig.store.verify(data)
    rig.load(us, "epoch", data, **READERS)
    us.close()
    return result, result.seconds + flush


def writable(rig: Rig, *options: str) -> Bucketnfs:
    rig.open_store()
    return rig.bucketnfs("--writable", "--staging-size=4G", *options)


def checkpoint(rig: Rig) -> None:
    """one large file, committed and uploaded"""
    data = one_file("checkpoint", rig.scaled(GIB, MIB))
    ours, uploaded = write_to_us(rig, writable(rig), data, **KERNEL_WRITEBACK)
    peers = {"ganesha": result.megabytes_a_second for result in write_to_ganesha(rig, data, **KERNEL_WRITEBACK)}
    rig.report(Row(f"A {data.size // MIB:,} MiB checkpoint, written and committed", "MB/s",
                   {US: ours.megabytes_a_second, **peers}, "ganesha", at_least=0.8))
    rig.report(Row("From its first WRITE until it is in the bucket", "s",
                   {US: uploaded, **rig.s5cmd_upload(replace(data, name="copy"))}, "s5cmd", at_most=1.5))


def write_through(rig: Rig) -> None:
    """a checkpoint that reaches the bucket at each COMMIT"""
    data = one_file("checkpoint", rig.scaled(GIB, MIB))
    result, _ = write_to_us(rig, writable(rig, "--write-through"), data, commit_every=32 * MIB, **KERNEL_WRITEBACK)
    rig.report(Row("Written through, a COMMIT every 32 MiB: bytes uploaded for each byte", "",
                   {US: rig.store.traffic().received_bytes / data.bytes}, at_most=1.3))
    rig.report(Row("Its speed", "MB/s", {US: result.megabytes_a_second}))


def small_writes(rig: Rig) -> None:
    """many small files, each on stable storage"""
    data = replace(rig.images("results", 5000), size=16 * KIB)
    ours, _ = write_to_us(rig, writable(rig), data, **READERS)
    peers = {"ganesha": result.rate for result in write_to_ganesha(rig, data, **READERS)}
    rig.report(Row(f"{data.files:,} files of 16 KiB from 8 writers", "files/s", {US: ours.rate, **peers}, "ganesha",
                   at_least=0.8))
