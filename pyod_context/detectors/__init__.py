"""Parameters and PyOD's conventions, one file a detector."""

from pyod_context.detectors import cadi, npsae, wrapper  # noqa: F401
from pyod_context.state import version1

# A pickle names its detector first, so this runs before it names any class that is gone.
version1.install_stand_ins()
