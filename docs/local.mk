EXTRA_DIST += docs/docker.md docs/kubernetes.md
EXTRA_DIST += docs/stores.md
EXTRA_DIST += docs/locks.md docs/security.md
EXTRA_DIST += docs/cluster.md
EXTRA_DIST += docs/testing.md
EXTRA_DIST += docs/operations.md docs/troubleshooting.md examples/preload_sampler.py
dist_man_MANS += docs/bucketnfs.8 docs/bucketnfs.conf.5
EXTRA_DIST += docs/architecture.md docs/semantics.md docs/training.md docs/writes.md
