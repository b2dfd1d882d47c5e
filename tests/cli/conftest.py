import pytest
from click.testing import CliRunner

from avfeed._cli.main import cli


@pytest.fixture
def avfeed_command():
    """Run the command in this process. An exception that would be a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)), "", catch_exceptions=False)
