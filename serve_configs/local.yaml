# For a Ray cluster that is already running on this machine:
#   serve run serve_configs/local.yaml
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Serve's default is every interface, and the endpoint has no authentication.
  port: 8000
applications:
  - name: ad-ray
    import_path: ad_ray.distributed.serve:build_app
    args:
      model: /path/to/run/model  # An absolute path that every node sees.
