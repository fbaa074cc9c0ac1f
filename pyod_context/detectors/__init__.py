"""The public estimators: their parameters, their methods and PyOD's conventions.

The work itself is done in `model`, `history`, `review` and `updating`. In reading order:

- `base`: `Detector`, which has the methods of every detector, and PyOD's inherited methods.
- `contextual`: base classes that add a context and a history, or training by gradient descent.
- `conditional`: base classes of the three conditional networks.
- `cwae`, `cvae`, `cmdn`, `cadi`, `npsae`, `wrapper`: one public detector each.
- `spark`: `fit_spark`.
- `parameters`: checks of constructor arguments.
- `docstrings`: the text that the detectors' class docstrings share.
"""

from pyod_context.detectors import cadi, npsae, wrapper  # noqa: F401
from pyod_context.storage import version1

# Old pickles name classes that have been removed. Unpickling imports the detector's own class
# first, and so this package, which installs stand-ins before those classes are looked up.
version1.install_stand_ins()
