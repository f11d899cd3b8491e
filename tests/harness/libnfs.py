"""libnfs, a client that we did not write, through its own tools."""
import subprocess

from .system import need_program


class Libnfs:
    """Paths are absolute. The tools mount a file's directory, so each call also tries a MOUNT of it."""

    def __init__(self, host, port):
        self.host, self.port = host, port

    def url(self, path):
        return f"nfs://{self.host}/{path}?version=3&nfsport={self.port}&mountport={self.port}"

    def _run(self, tool, *arguments):
        done = subprocess.run([need_program(tool), *arguments], capture_output=True, timeout=120)
        if done.returncode:
            raise OSError(f"{tool}: {(done.stderr + done.stdout[-500:]).decode(errors='replace')}")
        return done.stdout

    def read_file(self, path):
        return self._run("nfs-cat", self.url(path))

    def sizes(self, path="/"):
        """{relative path: size} of the regular files below a directory."""
        listing = self._run("nfs-ls", "-R", self.url(path.lstrip("/"))).decode()
        rows = [line.split(None, 5) for line in listing.splitlines()]
        return {row[5].lstrip("/"): int(row[4]) for row in rows if row[0].startswith("-")}

    def upload(self, local_file, path):
        self._run("nfs-cp", str(local_file), self.url(path))
