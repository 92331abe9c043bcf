"""Logs with a known truth, in which any of the review's options are switched on together.

To add an option: name it in `options`, give `world` its complication, and `rows` or
`decisions` its columns.
"""
