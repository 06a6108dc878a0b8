"""`python -m mrf_recon` is the `mrf-recon` command."""

from mrf_recon.cli import main

raise SystemExit(main())
