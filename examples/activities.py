"""Find the activities in one simulated recording, then name those of another.

To use your own, replace `simulate_recording` by `read_recordings("export.zip")`.
"""

import fastmix
from fastmix.sensors import ActivitySegmenter, simulate_recording

analysis = ActivitySegmenter().fit_analyse([simulate_recording()])
print(analysis.states[["activity", "share", "description"]].to_string(float_format="{:.0%}".format))
print(analysis.comparison.round(2).to_string())
analysis.write("activities-example")

segmenter = fastmix.load("activities-example/model.npz")
another_day = simulate_recording(180, rate=100, random_state=1)
print(segmenter.analyse([another_day]).segments.round(1).to_string(index=False))
