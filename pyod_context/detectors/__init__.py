"""The public estimators: their parameters, their methods and PyOD's conventions."""

from pyod_context.detectors import cadi, npsae, wrapper  # noqa: F401
from pyod_context.storage import version1

# A pickle names its detector first, so this runs before it names any class that is gone.
version1.install_stand_ins()
