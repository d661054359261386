"""The command line. `main` lists the commands, and loads a command's file only when it is run.

Commands reach the hub through `connection`, or through `offline` when none runs. `options` holds the arguments that
they share, and `render` words their results and puts them on the terminal. `commands` holds the commands, `exports`
lets `analyze` read an export, and `starter.toml` is what `init` writes.
"""
