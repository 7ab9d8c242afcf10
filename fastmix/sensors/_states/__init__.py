"""States in any sensor log.

`signal` reads the rows. `levels` and `patterns` are the two kinds of model, each with a search of
its own, and `filters` has the patterns' features. `decoding` and `stream` apply either kind.
"""
