"""Configure Sphinx. The source folder is the repository, so that links also work on GitHub."""

import pyod_context

project = "pyod_context"
release = pyod_context.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "export/*.md"]
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinxarg.ext"]

myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"pyod_context {release}"
html_show_copyright = False
