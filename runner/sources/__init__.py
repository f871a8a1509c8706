"""What fires handlers. Each file holds one kind: its decorator, its mark and its `Source`."""
