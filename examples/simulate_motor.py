"""Write motor.csv: simulated vibration features of a motor that is normal, unbalanced or worn."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
row_count, time = 1500, np.arange(512) / 2048
states = rng.choice(["normal", "unbalanced", "worn"], row_count)
rpm = rng.uniform(900, 3000, row_count)
amplitudes = rng.uniform(0.5, 1.5, row_count) * np.where(states == "unbalanced", 2.5, 1) * rpm / 20
impacts = (rng.random((row_count, len(time))) < 0.01) * (states == "worn")[:, None]
signal = amplitudes[:, None] * np.sin(2 * np.pi * rpm[:, None] / 60 * time)
signal += rng.normal(0, 40, signal.shape) + impacts * rng.normal(0, 300, signal.shape)
features = {
    "rpm": rpm.round(),
    "rms_mg": signal.std(1).round(),
    "peak_mg": np.abs(signal).max(1).round(),
    "temperature": rng.normal(45 + 6 * (states == "worn"), 5).round(2),
    "state": states,
}
pd.DataFrame(features).to_csv("motor.csv", index=False)
