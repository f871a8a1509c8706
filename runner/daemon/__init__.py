"""What all sources share: turns on one thread, overlap, pausing, and the memory kept in a store."""
