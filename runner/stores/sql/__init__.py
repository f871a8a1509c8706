"""The logic of a store, written once for every SQL database."""
