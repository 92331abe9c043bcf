"""`python -m bayesope` is the `bayesope` command."""

from bayesope.cli import main

raise SystemExit(main())
