"""A seeded random test of the places where features meet. See docs/faults.md."""
