"""`python -m feynkac`."""

from feynkac.cli import main

main()
