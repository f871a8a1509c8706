"""One module for each command, or for a few that belong together. `NAME_command` is the command NAME."""
