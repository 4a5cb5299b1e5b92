from ad_ray.cli.app import main

main()
