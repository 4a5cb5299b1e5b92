"""Entry point for `ray job submit`: takes the arguments of `ad-ray run`."""

import sys

from ad_ray.cli.app import main

if __name__ == "__main__":
    sys.argv.insert(1, "run")
    main()
