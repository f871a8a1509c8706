"""`--notify` and `--heartbeat`: telling a person of failures, and a monitor that all is well."""
