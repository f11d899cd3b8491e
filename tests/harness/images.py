"""Container images made of local files, as archives that a runtime can import."""
import hashlib
import io
import json
import shutil
import subprocess
import tarfile

from .server import BINARY
from .system import ROOT, need_program


def write_archive(path, root, names, config):
    """One layer with the tree at `root`, in the format of `docker save`."""
    layer = subprocess.check_output(["tar", "--numeric-owner", "-C", root, "-c", "."])
    description = {"os": "linux", "architecture": "amd64", "config": config,
                   "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}}
    manifest = [{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        for name, data in [("manifest.json", json.dumps(manifest).encode()),
                           ("config.json", json.dumps(description).encode()), ("layer.tar", layer)]:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    shutil.rmtree(root)
    return path


def bucketnfs_image(home, name):
    """What the last stage of the Containerfile makes, from the binary under test."""
    subprocess.run([ROOT / "deploy/image-root", BINARY, home / "root"], check=True)
    config = {"Entrypoint": ["/usr/bin/bucketnfs"], "User": "65532:65532",
              "Env": ["PATH=/usr/bin", "XDG_STATE_HOME=/var/lib", "AWS_EC2_METADATA_DISABLED=true"]}
    return write_archive(home / "bucketnfs.tar", home / "root", [name], config)


def busybox_image(home, name):
    """It sleeps unless told otherwise, so it also serves as a pod's sandbox."""
    programs = home / "root/bin"
    programs.mkdir(parents=True)
    busybox = shutil.copy(need_program("busybox"), programs)
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (programs / applet).symlink_to("busybox")
    return write_archive(home / "busybox.tar", home / "root", [name], {"Cmd": ["sleep", "9999"], "Env": ["PATH=/bin"]})
