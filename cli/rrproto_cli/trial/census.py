"""The demo's population and its task.

The counts are those of the `education` column of the Adult data set, an extract of the 1994 US
census by Barry Becker and Ronny Kohavi (UCI Machine Learning Repository, doi:10.24432/C5XW20).
"""

import json

CREDIT = "1994 US census; Becker and Kohavi, UCI Adult, doi:10.24432/C5XW20"

EDUCATION = {
    "HS-grad": 15_784,
    "Some-college": 10_878,
    "Bachelors": 8_025,
    "Masters": 2_657,
    "Assoc-voc": 2_061,
    "11th": 1_812,
    "Assoc-acdm": 1_601,
    "10th": 1_389,
    "7th-8th": 955,
    "Prof-school": 834,
    "9th": 756,
    "12th": 657,
    "Doctorate": 594,
    "5th-6th": 509,
    "1st-4th": 247,
    "Preschool": 83,
}

TASK_FILE = f"""
name = "census"

[[question]]
name = "education"
type = "category"
values = {json.dumps(list(EDUCATION))}

[privacy]
epsilon = 1.0
delta = 1e-6

[collection]
min_batch = 40000
"""
