# An autoscaling cluster, open to the network. Ray must start with AD_RAY_API_KEY set on every
# node, or no replica starts. To roll out a bundle, change `model` and deploy again:
#   serve deploy serve_configs/production.yaml
proxy_location: EveryNode
http_options:
  host: 0.0.0.0  # Plain HTTP: put TLS in front, or add ssl_certfile and ssl_keyfile.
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
      model: s3://bucket/run/model  # Or an absolute path that every node sees.
    deployments:
      - name: Endpoint
        max_surge_percent: 25  # A rollout waits until the cluster has room for these.
        ray_actor_options:
          num_cpus: 1
        autoscaling_config:
          min_replicas: 2
          max_replicas: 16
          target_ongoing_requests: 4
          upscale_delay_s: 10
          downscale_delay_s: 300
