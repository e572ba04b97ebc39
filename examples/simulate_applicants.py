"""Write applicants.csv: simulated credit bureau records, with the special values -7 and -8."""

import numpy as np
import pandas as pd

rng, row_count = np.random.default_rng(0), 3000
stress = rng.normal(size=row_count)
table = pd.DataFrame(
    {
        "utilization": (45 + 18 * stress + rng.normal(0, 18, row_count)).clip(0, 120).round(),
        "delinquencies": rng.poisson(np.exp(0.6 * stress - 0.7)),
        "inquiries": rng.poisson(np.exp(0.4 * stress)),
        "months_on_file": rng.gamma(4, 25, row_count).round(),
        "months_since_delinquency": rng.integers(1, 72, row_count),
        "region": rng.choice(["north", "south", "west"], row_count),
    }
)
recency = np.where(table["delinquencies"] > 0, 1 - table["months_since_delinquency"] / 72, 0)
log_odds = (table["utilization"] - 45) / 25 + 0.5 * table["delinquencies"] + recency
log_odds += 0.3 * table["inquiries"] - table["months_on_file"] / 70 - 0.5
table["outcome"] = np.where(rng.logistic(size=row_count) < log_odds, "Bad", "Good")
table.loc[table["delinquencies"] == 0, "months_since_delinquency"] = -7  # never delinquent
table.loc[rng.random(row_count) < 0.06, "utilization"] = -8  # no revolving account
table.to_csv("applicants.csv", index=False)
