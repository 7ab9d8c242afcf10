"""One module for each command.

``rows(options)`` returns what the command can measure, by name, and ``run(rows, options)``
measures the chosen ones. ``add_arguments(parser)`` is optional.
"""
