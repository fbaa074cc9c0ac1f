"""How the command line spells the library's parameters in a message."""

from pyod_context.cli.messages import with_flags


def test_a_quoted_cell_is_not_rewritten_as_flags():
    message = "'/a?year=2020&time=5' is not one. Pass year=, or ignore=['url']."
    assert with_flags(message) == "'/a?year=2020&time=5' is not one. Pass --year, or --ignore url."
