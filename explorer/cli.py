"""The autograd-explorer command."""

import click

from explorer.commands.one_run import export, record, report
from explorer.commands.two_runs import compare, view


@click.group(commands=[view, record, report, export, compare], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="autograd-explorer")
def main() -> None:
    """See PyTorch's backward pass, and what is wrong with it.

    A TARGET is a .py script, -m MODULE, an .ipynb notebook, a saved .gradtrace file or preset:NAME. Arguments after --
    go to the script.

    Exit status: 0 for success, 1 if the script failed or was cut short, or there is a warning, an error or a mismatch,
    2 for a bad call or an unreadable file.
    """
