"""Ordinary programs write through the Linux NFS client."""
import hashlib
import os
import shlex
import sqlite3

from harness import HOST_ADDRESS, MiB, random_bytes, sample_tree, wait_until
from harness.server import BINARY

WRITE_HDF5 = """
import h5py
with h5py.File("/mnt/data.h5", "w") as file:
    file.create_dataset("squares", data=[i * i for i in range(50000)], chunks=(1000,))
with h5py.File("/mnt/data.h5", "a") as file:
    file["squares"][7] = -1
with h5py.File("/mnt/data.h5") as file:
    print(*file["squares"][6:9], end="")
"""


def below(contents, prefix):
    return {key.removeprefix(prefix): data for key, data in contents.items() if key.startswith(prefix)}


def test_copying_tools(bucket, directory, serve, guest):
    tree = sample_tree()
    directory.fill(tree)
    (directory.path / "link").symlink_to("dir/image")
    (directory.path / "one").chmod(0o400)
    for path in [directory.path, *directory.path.rglob("*")]:
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    server = serve(bucket, "--writable", for_guest=True)
    guest.mount(server)
    guest.run("""cp -a source /mnt/cp
                 rsync -a source/ /mnt/rsync
                 mkdir /mnt/tar; tar -C source -c . | tar -C /mnt/tar -x
                 cp -a source /mnt/doomed; rm -r /mnt/doomed
                 umount /mnt""")
    server.flush()
    stored = bucket.contents()
    for copy in ("cp/", "rsync/", "tar/"):
        assert below(stored, copy) == {**tree, "link": b"dir/image"}, copy
    assert len(stored) == 3 * (len(tree) + 1)

    guest.mount(server.restart())
    for copy in ("cp", "rsync", "tar"):
        assert guest.output(f"diff -r source /mnt/{copy}; rsync -ai source/ /mnt/{copy}") == ""


def test_git_sqlite_hdf5_and_fio(bucket, serve, guest, tmp_path):
    server = serve(bucket, "--writable", "--uid", "1000", "--gid", "1000", for_guest=True)
    guest.mount(server)
    git = """cd /run; export HOME=/run/user; mkdir -m 777 user; cd user
             as_user() { setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }
             git() { as_user git -c user.name=test -c user.email=test@example.invalid "$@"; }
          """
    guest.run(git + """git init -q origin; for i in $(seq 20); do seq $((i * 100)) >origin/$i; done
                       git -C origin add .; git -C origin commit -qm first
                       git clone -q origin /mnt/clone; cd /mnt/clone
                       echo more >>1; git commit -qam second; git gc -q; git fsck --strict""")
    guest.run("""sqlite3 /mnt/db 'create table t(n); insert into t select value from generate_series(1, 20000);
                                  delete from t where n % 2; vacuum'""")
    assert guest.python(WRITE_HDF5).wait().stdout == "36 -1 64"
    fio = "cd /run; fio --name=f --filename=/mnt/fio --size=16m --rw=randwrite --bsrange=4k-256k --verify=crc32c"
    guest.run(f"{fio} --fsync=32")
    guest.run("exec 3<>/mnt/open; rm /mnt/open; echo kept >&3; grep -q kept /proc/self/fd/3")
    guest.run("umount /mnt")

    server.flush()
    guest.mount(server.restart(lose_state=True))
    guest.run(f"{fio} --verify_only; git -c safe.directory=/mnt/clone -C /mnt/clone fsck --strict")
    assert guest.output("ls -A /mnt").split() == ["clone", "data.h5", "db", "fio"]
    (tmp_path / "db").write_bytes(bucket.get("db"))
    assert sqlite3.connect(tmp_path / "db").execute("select count(*), sum(n) from t").fetchone() == (10000, 100010000)


def test_a_write_goes_on_across_kill(fake, serve, guest, tmp_path):
    data = random_bytes(48 * MiB)
    (tmp_path / "data").write_bytes(data)
    server = serve(fake, "--writable", for_guest=True)
    guest.mount(server)
    writer = guest.start("""{ head -c 32M; until [ -e /run/go ]; do sleep 0.1; done; cat; } <data >/mnt/file.tmp
                            mv /mnt/file.tmp /mnt/file""")
    guest.run("echo 1000000 >/proc/sys/vm/dirty_background_bytes")
    wait_until(lambda: server.status()["staging"]["used_bytes"] >= 8 * MiB, "unstable writes")
    server.restart()
    guest.run("touch /run/go")
    writer.wait()
    server.flush()
    assert {key: hashlib.md5(stored).digest() for key, stored in fake.contents().items()} == {
        "file": hashlib.md5(data).digest()}


def test_four_times_the_memory_is_written_to_a_server_on_the_same_machine(bucket, boot_guest):
    """Under memory pressure the server must not wait for writeback that only it can finish."""
    guest = boot_guest(memory=160, env=bucket.env)
    guest.run(f"""modprobe loop; truncate -s 2G disk; mkfs.ext4 -q disk
                  mkdir /run/disk; mount -o loop disk /run/disk
                  {shlex.quote(str(BINARY))} mount {bucket.url} /mnt --endpoint {bucket.endpoint_at(HOST_ADDRESS)} \\
                      --writable --state-dir /run/disk/state --cache-size 32M --staging-size 1G 2>/run/log &
                  until grep -q ' /mnt nfs' /proc/mounts; do kill -0 $! || {{ cat /run/log; exit 1; }}; sleep 0.1; done
                  dd if=/dev/zero of=/mnt/large bs=1M count=640 conv=fsync
                  kill -INT $!; wait $! || {{ cat /run/log; exit 1; }}""")
    assert bucket.s3.head_object(Bucket=bucket.name, Key="large")["ContentLength"] == 640 * MiB
