EXTRA_DIST += docs/stores.md
