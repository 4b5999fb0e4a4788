"""Pictures of speed, and of where the cycles go. The same figures give the same bytes."""
