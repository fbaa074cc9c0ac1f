"""Configure Sphinx. The source folder is the repository, so that links also work on GitHub."""

import os
from argparse import _SubParsersAction

import pyod_context
from pyod_context.cli.arguments import parser

project = "pyod_context"
release = pyod_context.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "export/*.md"]
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"pyod_context {release}"
html_show_copyright = False


def append_command_help(app, page, source):
    """Add the help text of the program, and of each of its commands, to the page on them."""
    if page != "docs/cli":
        return
    os.environ["COLUMNS"] = "82"  # argparse wraps its text to the terminal's width.
    program = parser()
    commands = next(a for a in program._actions if isinstance(a, _SubParsersAction)).choices
    for name, command in {"pyod-context": program, **commands}.items():
        source[0] += f"\n## {name}\n\n```text\n{command.format_help()}```\n"


def setup(app):
    app.connect("source-read", append_command_help)
