"""Time claspy's CLaP, perhaps in another environment: ``python clap.py IN.npz OUT.npz``.

For each series it writes the states, and last the CPU seconds.
"""

import sys
import time

import numpy as np
from claspy.state_detection import AgglomerativeCLaPDetection


def timed(X):
    start = time.process_time()
    try:
        states = AgglomerativeCLaPDetection(n_jobs=1).fit_predict(X[:, 0] if X.shape[1] == 1 else X)
    except ValueError as error:
        if "at least 2 unique labels" not in str(error):
            raise
        states = np.zeros(len(X))  # It found no change, and recent classifiers refuse one class.
    return np.r_[states, time.process_time() - start]


if __name__ == "__main__":
    results, compiled = {}, set()
    for name, X in np.load(sys.argv[1]).items():
        # Compiling is not timed. It is over once a series of this width has had several states.
        if X.shape[1] not in compiled and np.ptp(timed(X)[:-1]):
            compiled.add(X.shape[1])
        results[name] = timed(X)
    np.savez(sys.argv[2], **results)
