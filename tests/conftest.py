import json
import shutil
from functools import cache
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import mmasim
from mmasim import cli
from mmasim.hardware.device import open_device

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@cache
def _why_no_gpu():
    try:
        open_device(0)
    except mmasim.NoGpuError as error:
        return str(error)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(reason)
    if item.get_closest_marker("ptxas") and not shutil.which("ptxas"):
        pytest.skip("ptxas is not on the PATH")


@pytest.fixture
def gpu():
    return open_device(0)


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refusal(self, status=2):
        """The one line of a command that was refused."""
        assert (self.status, self.out, self.err.count("\n")) == (status, "", 1), self
        return self.err


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return run
