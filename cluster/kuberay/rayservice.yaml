# The endpoint, as in serve_configs/production.yaml.
# ../README.md lists the Secrets and what to fill in.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: ad-ray-endpoint
spec:
  # KubeRay hands this to Serve whole, `controller_options` included.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0  # Plain HTTP: put TLS in front.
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
          model: s3://FILL_IN_BUCKET/run/model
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
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
      secretName: ad-ray-token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      serviceType: ClusterIP  # The dashboard runs any code that it is sent.
      rayStartParams:
        num-cpus: "0"  # The head takes no work.
        disable-usage-stats: "true"
      template:
        spec:
          nodeSelector:
            eks.amazonaws.com/capacityType: ON_DEMAND
          securityContext: &non-root
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: &image FILL_IN_REGISTRY/ad-ray:0.3.0
              securityContext: *unprivileged
              envFrom: &s3
                - secretRef: {name: ad-ray-s3}
              env: &api-key
                - name: AD_RAY_API_KEY
                  valueFrom:
                    secretKeyRef: {name: ad-ray-api-key, key: key}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 10  # 16 replicas, and 25% more during a rollout.
        rayStartParams: {}
        template:
          spec:
            nodeSelector:
              eks.amazonaws.com/capacityType: ON_DEMAND
            securityContext: *non-root
            containers:
              - name: ray-worker
                image: *image
                securityContext: *unprivileged
                envFrom: *s3
                env: *api-key
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "2", memory: 8Gi}
      # Stays at zero until `ray_actor_options` asks for a GPU.
      - groupName: gpu-spot
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            nodeSelector:
              eks.amazonaws.com/capacityType: SPOT
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            securityContext: *non-root
            containers:
              - name: ray-worker
                image: *image
                securityContext: *unprivileged
                envFrom: *s3
                env: *api-key
                resources:  # Leaves room for the system on a node of 8 CPUs and 32 GiB.
                  requests: {cpu: "7", memory: 26Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "7", memory: 26Gi, nvidia.com/gpu: 1}
