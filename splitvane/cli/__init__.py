"""The command line. `main` lists the commands, and loads a command's file only when it is run."""
