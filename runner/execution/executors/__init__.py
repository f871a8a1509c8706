"""Where runs happen: in turn on one thread, on a pool, on an event loop, or in a child process."""
