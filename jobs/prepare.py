"""Entry point for `ray job submit`: takes the arguments of `ad-ray prepare`."""

from ad_ray.cli.app import main

if __name__ == "__main__":
    main("prepare")
