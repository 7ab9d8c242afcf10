"""``fastmix run --compare``: each fit of a program, beside the same fit by the peer.

The program and its workers only write their fits to a folder. Another process repeats them
afterwards, so nothing that a peer prints, draws or breaks can reach the program.
"""
