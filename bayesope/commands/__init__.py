"""One module for each verb of the command, with `add_arguments(parser)` and `run(options)`.

They import nothing heavy until they run, so that `--help` is quick.
"""
