"""The multiswitch HMM, whose observed streams choose its transition matrix."""
