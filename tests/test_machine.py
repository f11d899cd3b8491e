"""The server on a machine of its own, the guest: under systemd, and with a disk that stands still."""
from harness import GUEST_ADDRESS, HOST_ADDRESS, ROOT, Blob, MiB, Nfs, need_program, wait_until
from harness.server import BINARY

AWAIT = 'await() { for _ in $(seq 1200); do eval "$1" && return; sleep 0.1; done; false; }\n'


def test_hits_go_on_while_the_disk_stands_still(fake, boot_guest):
    need_program("mkfs.ext4")
    hot = Blob(2 * MiB)
    fake.fill({"hot/file": hot, **{f"cold/{i}/file": Blob(MiB, i) for i in range(40)}})
    guest = boot_guest(env=fake.env)
    guest.run(AWAIT + f"""
        truncate -s 128M /run/image; mkfs.ext4 -q /run/image; modprobe loop; mount -o loop /run/image /mnt
        {BINARY} serve {fake.url} --endpoint {fake.endpoint_at(HOST_ADDRESS)} --listen :2049 --allow {HOST_ADDRESS} \\
            --state-dir /mnt/state --cache-size 64M --metadata-ttl 1s --prefetch off &>/run/log &
        await 'grep -q "mount -t nfs" /run/log'""")
    nfs = Nfs(GUEST_ADDRESS, 2049).mount()
    cold = [nfs.resolve(f"cold/{i}/file") for i in range(40)]
    assert nfs.read_tree("hot") == {"file": hot[:]}

    # A write through a mapping would wait with the whole address space locked.
    assert guest.output("grep -h ' rw.s .* /mnt/' /proc/[0-9]*/maps || true") == ""

    guest.run("fsfreeze --freeze /mnt")
    misses = [nfs.read(file, wait=False) for file in cold]
    fake.put("hot/new", b"")
    wait_until(lambda: fake.count("GET", lambda key: key.startswith("cold/")) >= 40, "the misses to be fetched")
    wait_until(lambda: "new" in nfs.listdir("hot"), "the listing to be refreshed")
    is_right = nfs.read_file("hot/file") == hot[:]
    assert is_right and guest.output("du -sm /mnt/state/cache | cut -f1") in ("2", "3")

    guest.run("fsfreeze --unfreeze /mnt")
    assert all(miss.result().data == Blob(MiB, i)[:] for i, miss in enumerate(misses))


# The guest's root is ours, so systemd gets a view of it in which every change stays in memory.
# It starts nothing but the unit, which is therefore freed of waiting for the rest of a boot.
BOOT_SYSTEMD = f"""
    modprobe -a overlay nfsv3
    mkdir /run/upper /run/work /run/root
    mount -t overlay -o lowerdir=/,upperdir=/run/upper,workdir=/run/work none /run/root; cd /run/root
    for folder in dev sys; do mount --rbind /$folder $folder; done
    install {BINARY} usr/bin/bucketnfs
    install -D -t etc/systemd/system {ROOT}/deploy/systemd/bucketnfs.service
    sed -i '/^\\[Unit]/a DefaultDependencies=no' etc/systemd/system/bucketnfs.service
    rm -rf etc/systemd/system/*.wants
    systemd-sysusers --root . - <{ROOT}/deploy/systemd/bucketnfs.sysusers
    printf '[Unit]\\n' >etc/systemd/system/empty.target
    container=test unshare --pid --mount --fork --mount-proc=proc sh -c \\
        'mount --move . / && exec chroot . /lib/systemd/systemd --unit=empty.target' &>/run/log &
    await 'init=$(cat /proc/$!/task/$!/children) && [ -S /proc/${{init% }}/root/run/systemd/private ]'
    inside() {{ nsenter --target $init --pid --mount --root --wd "$@"; }}
"""


def test_the_unit_serves_under_systemd(fake, guest):
    need_program("systemctl")
    fake.fill({"a/file": Blob(3 * MiB), "b/file": b"added"})
    guest.run(AWAIT + BOOT_SYSTEMD + f"""
        trap 'cat /run/log; inside systemctl status bucketnfs' ERR
        set -x
        mkdir -p etc/bucketnfs srv/local /mnt/a /mnt/b /mnt/local; echo near >srv/local/file
        printf '[default]\\naws_access_key_id=key\\naws_secret_access_key=secret\\n' >etc/bucketnfs/aws-credentials
        printf '%s\\n' cache-size=32M endpoint={fake.endpoint_at(HOST_ADDRESS)} [a] source={fake.url}/a \\
            [local] source=/srv/local >etc/bucketnfs/bucketnfs.conf

        : once started it answers, on port 111 too, and is not root
        inside systemctl start bucketnfs
        for name in a local; do timeout 60 mount -t nfs -o nolock 127.0.0.1:/$name /mnt/$name; done
        [ "$(cat /mnt/a/file | wc -c) $(cat /mnt/local/file)" = '{3 * MiB} near' ]
        status=$(inside cat /proc/$(inside systemctl show -P MainPID bucketnfs)/status)
        grep -P '^Uid:\\t[1-9]' <<<$status
        grep -P '^Seccomp:\\t2' <<<$status
        inside bucketnfs pin /a

        printf '%s\\n' [b] source={fake.url}/b >>etc/bucketnfs/bucketnfs.conf
        inside systemctl reload bucketnfs
        await 'mount -t nfs -o nolock 127.0.0.1:/b /mnt/b'
        inside systemctl restart bucketnfs
        [ "$(cat /mnt/b/file)" = added ]
        umount /mnt/*
        inside systemctl stop bucketnfs
        [ "$(inside systemctl show -P Result bucketnfs)" = success ]
    """)
