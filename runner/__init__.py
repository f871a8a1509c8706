"""Call my methods when..."""
