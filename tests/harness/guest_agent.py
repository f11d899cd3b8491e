"""Runs inside the guest. Each connection brings one shell script and takes back its status and output."""
import json
import socketserver
import subprocess
import sys
import tempfile


class Job(socketserver.StreamRequestHandler):
    def handle(self):
        script = json.loads(self.rfile.readline())
        # Files, not pipes: a daemon that the script leaves running would keep a pipe open.
        with tempfile.TemporaryFile(dir="/run") as stdout, tempfile.TemporaryFile(dir="/run") as stderr:
            status = subprocess.call(["bash", "-euo", "pipefail", "-c", script], stdout=stdout, stderr=stderr)
            stdout.seek(0)
            stderr.seek(0)
            outputs = [output.read().decode(errors="replace") for output in (stdout, stderr)]
        self.wfile.write(json.dumps([status, *outputs]).encode())


with socketserver.ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Job) as agent:
    print("ready", flush=True)
    agent.serve_forever()
