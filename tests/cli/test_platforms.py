import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.helpers import make_series
from tsforecast.cli.shell import quote_argument


def test_a_command_reads_a_utf8_config_in_any_locale_with_empty_stderr():
    make_series(np.arange(90.0) % 7).rename(columns={"y": "größe"}).to_csv("data.csv", index=False)
    config = "{model: tsforecast.models.Mean, data: {path: data.csv, target: größe, lookback: 3}}"
    Path("config.yaml").write_text(config, encoding="utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "utf-8"}
    process = subprocess.run(
        [sys.executable, "-m", "tsforecast", "check", "--config=config.yaml"],
        env=os.environ | ascii_locale,
        capture_output=True,
        encoding="utf-8",
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert "Target: größe" in process.stdout


def test_a_path_with_a_space_is_quoted_for_the_platforms_shell(monkeypatch):
    for platform, expected in (("linux", "'my run'"), ("win32", '"my run"')):
        monkeypatch.setattr(sys, "platform", platform)
        assert quote_argument(Path("my run")) == expected
