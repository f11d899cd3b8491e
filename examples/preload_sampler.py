"""A PyTorch sampler that tells bucketnfs, at the start of each epoch, what will be read and in what order.

    data = torchvision.datasets.ImageFolder("/mnt/train", transform)
    paths = [path for path, _ in data.samples]
    sampler = PreloadSampler(torch.utils.data.RandomSampler(data), paths)
    loader = torch.utils.data.DataLoader(data, sampler=sampler, batch_size=256, num_workers=8)

The job must run on the server's machine, as root or as the server's user.
"""
import subprocess
import tempfile
from typing import Iterable, Iterator, Sequence, Sized


class PreloadSampler:
    """Wraps any sampler. paths[i] is the file of sample i; `options` may hold "--state-dir", DIR."""

    def __init__(self, sampler: Iterable[int], paths: Sequence[str], *options: str) -> None:
        self.sampler, self.paths, self.options = sampler, paths, options

    def __len__(self) -> int:
        return len(self.sampler) if isinstance(self.sampler, Sized) else len(self.paths)

    def __iter__(self) -> Iterator[int]:
        order = list(self.sampler)
        with tempfile.TemporaryFile("w+", encoding="utf-8") as listing:
            listing.writelines(f"{self.paths[index]}\n" for index in order)
            listing.seek(0)
            preload = subprocess.Popen(["bucketnfs", "preload", "--list", "-", *self.options], stdin=listing)
        try:
            yield from order
        finally:
            preload.terminate()  # the server drops the rest of the list
            preload.wait()
