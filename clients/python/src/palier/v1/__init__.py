"""The place of the stubs that a program generates for itself with protoc. This package has none.

They import each other as `palier.v1.*`, and Python looks for that only inside the first `palier` that it finds. So this
module adds each `palier/v1` directory that is on `sys.path` when it is first imported.
"""

import os
import sys

__path__ += [
    directory
    for entry in sys.path
    if os.path.isdir(directory := os.path.abspath(os.path.join(entry, "palier", "v1"))) and directory not in __path__
]
