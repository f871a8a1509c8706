"""How a run happens, written once for every source. Start at `dispatch` and `steps`."""
