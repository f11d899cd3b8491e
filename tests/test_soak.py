"""Everything at once: readers, a bucket that changes and fails, an operator's commands, reloads and crashes."""
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Blob, KiB, MiB, NfsError, Status

SEEDS = range(int(os.environ.get("SOAK_SEEDS", 1)))
STEPS, READERS = 120, 4
FOLDERS = ["a", "a/deep", "b", "c"]
SIZES = {f"{FOLDERS[i % 4]}/{i:03}": 5 * MiB + i if i % 25 == 0 else (i % 9) * 30 * KiB + 100 for i in range(200)}


class Soak:
    def __init__(self, fake, server, config, seed):
        self.fake, self.server, self.config, self.seed = fake, server, config, seed
        self.versions = {key: [] for key in SIZES}
        self.ended, self.files_read = threading.Event(), 0
        for key in SIZES:
            self.replace(key)
        self.configure(random.Random(seed))

    def replace(self, key):
        """With the same size and time, so that only the ETag tells."""
        self.versions[key].append(Blob(SIZES[key], (key, len(self.versions[key]))))
        self.fake.put(key, self.versions[key][-1], mtime=1700000000)

    def configure(self, chance):
        lines = [f"endpoint = {self.fake.endpoint}", "[main]", f"source = {self.fake.url}",
                 f"metadata-ttl = {chance.choice(['1s', '1h'])}"]
        if chance.random() < 0.5:
            lines += ["[extra]", f"source = {self.fake.url}/{chance.choice(FOLDERS)}"]
        self.config.with_suffix(".new").write_text("\n".join(lines))
        self.config.with_suffix(".new").rename(self.config)

    def read_one(self, nfs, chance):
        key = chance.choice(list(SIZES))
        if chance.random() < 0.1:
            names = nfs.mount("/main").listdir(key.rpartition("/")[0])
            assert len(names) == len(set(names))
        elif chance.random() < 0.1:
            nfs.mount("/extra").read_file(key.rpartition("/")[2])
        else:
            data = nfs.mount("/main").read_file(key)
            is_one_version = any(data == version[:] for version in self.versions[key][::-1])
            assert is_one_version, key
            self.files_read += 1

    def read(self, number):
        chance, nfs = random.Random(f"{self.seed} {number}"), self.server.client()
        while not self.ended.wait(0.002):
            try:
                self.read_one(nfs, chance)
            except ConnectionError:
                nfs.close()
            except NfsError as error:
                assert error.status in (Status.STALE, Status.NOENT)

    def step(self, chance):
        action = chance.choices(["replace", "delete", "command", "list", "reload", "restart"], [8, 2, 8, 1, 2, 1])[0]
        keys = chance.sample(list(SIZES), 20)
        if action == "replace":
            self.replace(keys[0])
        elif action == "delete":
            self.fake.delete(keys[0])
        elif action == "command":
            command = chance.choice(["preload", "pin", "unpin", "evict", "refresh", "status"])
            path = chance.choice(["/extra", "/main", *(f"/main/{folder}" for folder in FOLDERS)])
            self.server.run(command, path, check=False)
        elif action == "list":
            self.server.run("preload", "--list", "-", input="\n".join(f"/main/{key}" for key in keys[:4]), check=False)
        elif action == "reload":
            self.configure(chance)
            self.server.signal(signal.SIGHUP)
        else:
            self.server.restart(kill=chance.random() < 0.5, lose_state=chance.random() < 0.25)
        time.sleep(0.01)

    def operate(self):
        chance = random.Random(self.seed)
        for _ in range(STEPS):
            self.step(chance)


@pytest.mark.threads
@pytest.mark.parametrize("seed", SEEDS)
def test_every_file_read_is_one_whole_version(fake, serve, tmp_path, seed):
    config = tmp_path / "bucketnfs.conf"
    server = serve(None, "--config", config, "--cache-size", "32M", env=fake.env, start=False)
    soak = Soak(fake, server, config, seed)
    fake.quirks.page_size = 16
    server.start()
    with fake.fail([500, 503, "reset", "cut", "ignore-range"], "GET", rate=0.03), ThreadPoolExecutor(READERS) as pool:
        readers = [pool.submit(soak.read, number) for number in range(READERS)]
        try:
            soak.operate()
        finally:
            soak.ended.set()
    for reader in readers:
        reader.result()
    assert soak.files_read > 0

    server.run("refresh", "/main")
    is_current = server.mount("/main").read_tree() == fake.contents()
    assert is_current
    assert server.cache_bytes() <= 32 * MiB
