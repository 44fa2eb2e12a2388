"""Reading a shell line: the commands that it runs, and the paths and hosts that they name."""
