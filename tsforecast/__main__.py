"""`python -m tsforecast`."""

from tsforecast.cli.main import main

raise SystemExit(main())
