EXTRA_DIST += docs/stores.md
EXTRA_DIST += docs/locks.md docs/security.md
EXTRA_DIST += docs/testing.md
