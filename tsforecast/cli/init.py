"""`tsforecast init`"""

import shutil
from pathlib import Path

from tsforecast.cli.shell import quote_argument
from tsforecast.errors import UserError, format_list

_SAMPLE_FILES = ("README.md", "LICENSE", "btc_usd_daily.csv", "eth_usd_daily.csv")


def execute(directory: Path) -> None:
    """Copy the example configs and the sample data into `directory`."""
    package = Path(__file__).parents[1]
    # The files are inside the package in a wheel, and next to it in an editable install.
    source = package / "starter" if (package / "starter").is_dir() else package.parent
    files = [path.relative_to(source) for path in sorted(source.glob("configs/**/*.yaml"))]
    files += [Path("data", name) for name in _SAMPLE_FILES]
    if existing := [str(file) for file in files if (directory / file).exists()]:
        raise UserError(
            f"'{directory}' already holds {format_list(existing, 3)}. Choose a new directory."
        )
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / file, directory / file)
    print(f"Copied {len(files)} files. Next:")
    print(f"  cd {quote_argument(directory)}\n  tsforecast fit --config configs/tft_btc.yaml")
