"""The simulated store and its data sets."""
import http.client
import json
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .prepare import BUILD
from .system import Failure, Process, free_port, listening

BUCKET = "bench"
CLOUD_TIMING = "milliseconds=30&rate=90000000"


@dataclass(frozen=True)
class DataSet:
    """See bench/common/dataset.h."""
    name: str
    files: int
    per_folder: int
    size: int

    def __str__(self) -> str:
        return f"{self.name}:{self.files}:{self.per_folder}:{self.size}"

    @property
    def bytes(self) -> int:
        return self.files * self.size

    @property
    def folders(self) -> int:
        return -(-self.files // self.per_folder)

    @property
    def first_key(self) -> str:
        """Of a flat set."""
        return f"{self.name}/f00000000.bin"


def one_file(name: str, size: int) -> DataSet:
    return DataSet(name, 1, 0, size)


@dataclass(frozen=True)
class Traffic:
    gets: int
    heads: int
    lists: int
    writes: int
    errors: int
    sent_bytes: int
    received_bytes: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(**{name: value - getattr(earlier, name) for name, value in vars(self).items()})

    @property
    def requests(self) -> int:
        return self.gets + self.heads + self.lists + self.writes


class Store:
    def __init__(self, directory: Path, sets: tuple[DataSet, ...]) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = Process([BUILD / "bench/sim-store", self.port, *sets], directory / "log")
        self.process.wait_for(lambda: listening(self.port))

    def _get(self, target: str) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", target)
            return connection.getresponse().read().decode()

    def traffic(self) -> Traffic:
        return Traffic(**json.loads(self._get("/-/counters")))

    def settled_traffic(self) -> Traffic:
        """The traffic once it has stopped, so that fetching ahead is counted in full."""
        before, now = None, self.traffic()
        while now != before:
            time.sleep(0.3)
            before, now = now, self.traffic()
        return now

    @contextmanager
    def without_delay(self) -> Iterator[None]:
        self._get("/-/timing?milliseconds=0&rate=0")
        yield
        self._get(f"/-/timing?{CLOUD_TIMING}")

    def verify(self, data: DataSet) -> None:
        right = json.loads(self._get(f"/-/verify?set={data}"))["right"]
        if right != data.files:
            raise Failure(f"the bucket holds {right} of the {data.files} files of {data.name} with the right bytes")

    def keys_a_second(self, prefixes: list[str], seconds: float) -> float:
        """List folder after folder and page after page, for a while."""
        start, keys, token = time.monotonic(), 0, ""
        while prefixes and time.monotonic() - start < seconds:
            page = self._get(f"/{BUCKET}?list-type=2&delimiter=/&prefix={prefixes[0]}&continuation-token={token}")
            keys += page.count("<Key>")
            token = "".join(re.findall("<NextContinuationToken>(.*?)<", page))
            prefixes = prefixes if token else prefixes[1:]
        return keys / (time.monotonic() - start)
