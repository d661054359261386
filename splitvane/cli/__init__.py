"""The command line. `main` lists the commands, and loads a command's file only when it is run.

Commands reach the hub through `connection`, or through `offline` when none runs. `options`, `table_options` and
`numbers` read their arguments, and `label_files` and `label_matrix` read files of labels. `layout`, `probe_text` and
`demo_text` word what they say, and `printing`, `progress` and `escapes` put it on the terminal.
"""
