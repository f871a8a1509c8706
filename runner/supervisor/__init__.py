"""Child processes: starting, replacing, restarting and stopping them. Start at `supervisor`."""
