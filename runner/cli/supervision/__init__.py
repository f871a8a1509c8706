"""What `periodic` and `worker` add around a caller: signals, reloading, systemd and process 1."""
