"""Learn a month of simulated commutes, then follow a trip that breaks the habit.

python examples/routes.py
"""

import numpy as np

from fastmix.routes import RouteModel, Trip, evaluate

HOME, FORK = (60.170, 24.900), (60.170, 24.960)
WORK, GYM = (60.185, 24.960), (60.155, 24.960)
MONDAY = 1_704_060_000  # Midnight on 1 January 2024 in Helsinki
HABITS = {8: (HOME, WORK), 16: (WORK, HOME), 18: (HOME, GYM), 20: (GYM, HOME)}

random = np.random.default_rng(0)


def drive(origin, destination, day, hour):
    """Go by the fork, with a fix every 5 seconds and about 5 m of noise."""
    fixes = np.vstack([np.linspace(origin, FORK, 45), np.linspace(FORK, destination, 45)])
    fixes += random.normal(0, 5e-5, fixes.shape)
    departure = MONDAY + 86400 * day + 3600 * hour + random.normal(0, 600)
    return Trip(departure + 5 * np.arange(len(fixes)), *fixes.T)


past = [drive(*ends, day, hour) for day in range(28) for hour, ends in HABITS.items()]
model = RouteModel("Europe/Helsinki").fit(past)
known = {"home": HOME, "work": WORK, "gym": GYM}
names = [min(known, key=lambda name: abs(place - known[name]).sum()) for place in model.places_]

print("To the gym at 8 in the morning. The fork is at fix 45.")
tracker = model.track()
for number, fix in enumerate(drive(HOME, GYM, day=28, hour=8)):
    prediction = tracker.update(*fix)
    if number % 10 == 0:
        chances = zip(names, prediction.probabilities, strict=True)
        print(f"fix {number:2}:", ", ".join(f"{name} {chance:4.0%}" for name, chance in chances))

print(f"\nThe way ahead ends at {prediction.route()[-1].round(3)}.\n")
print(evaluate(model, past))
