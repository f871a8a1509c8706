"""The scheduler: its lifecycle, overlap, membership and history. Start at `scheduler`."""
