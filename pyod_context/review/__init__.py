"""Turn scores into what an analyst reads: reasons, findings, cases, drift and the HTML report.

A detector and its exported ONNX file share this code. Only `drift_fitting` needs a training
library. In reading order:

- `description`: what is known of a model apart from its formulas.
- `expectations`: what each column usually holds in each context, as phrases.
- `reasons`: scores a table, and explains its rows by cells, history's signals and verdicts.
- `cases`: scores and explains a *case*, the events of one context in one window of time.
- `absences`: finds overdue actors and outages, which are cases without events.
- `ranking`: cuts events into cases, adds sessions and absences, and ranks them all.
- `drift`: compares a table with a profile of each column in training.
- `drift_fitting`: builds those profiles.
- `causes`: finds what made each flagged row odd, and which rows share a cause.
- `findings`: groups flagged rows by those causes, and ranks and words the groups.
- `pictures`, `charts`: choose what to draw for a finding, and draw it as SVG.
- `report`: lays the findings out as one HTML page.
"""
