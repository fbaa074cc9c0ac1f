"""Tables to try the detectors on: one synthetic, the rest public and downloaded on first use.

The module `payments` generates the synthetic table. `download` fetches and verifies files, and
defines `Dataset`. `public` maps each name to its loader, and loads the standard benchmark tables.
`tables` loads messy business tables, and `logs` loads event logs and time series.
"""

from pyod_context.datasets.download import Dataset
from pyod_context.datasets.payments import make_payments
from pyod_context.datasets.public import list_datasets, load_dataset, load_sales

__all__ = ["Dataset", "list_datasets", "load_dataset", "load_sales", "make_payments"]
