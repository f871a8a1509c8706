"""Where jobs, history and the newest fired slots are kept."""
