"""The chaos test: see scripts/chaos and docs/faults.md."""
