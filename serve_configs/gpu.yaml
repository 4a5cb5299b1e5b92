# One machine's GPU, on loopback:
#   serve deploy serve_configs/gpu.yaml
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Serve's default is every interface, which needs AD_RAY_API_KEY.
  port: 8000
  request_timeout_s: 240
controller_options:
  runtime_env:
    env_vars:  # Limits bodies in Serve's proxy from its start, before any replica is up.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: ad_ray.endpoint.gate.proxy_middlewares
logging_config:
  enable_access_log: false
applications:
  - name: ad-ray
    import_path: ad_ray.distributed.serve:build_app
    args:
      model: /path/to/run/model  # An absolute path that every node sees, or s3://bucket/folder.
      runtime: torch
      batch: 32  # The most requests that share one pass through the networks.
    deployments:
      - name: Endpoint
        num_replicas: 1
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0.5  # During a rollout its successor runs beside it.
