"""`fastmix states`: from a file with any sensor log to its tables and report.

`reading` opens the file, `columns` chooses what to read, and `grid` spaces the rows evenly.
`analysis` applies a detector, and `marks` says what sets each state apart.
"""
