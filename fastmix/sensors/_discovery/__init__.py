"""Finding states without labels.

`search` finds those of one recording. `free_living` picks the windows to search in a long one.
`cohort` joins the states of several people, by the clustering in `matching`.
"""
