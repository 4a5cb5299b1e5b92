# One sweep, on a cluster that ends with it.
# ../README.md lists the Secrets and what to fill in.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ad-ray-sweep
spec:
  entrypoint: >-
    python /opt/ad_ray/jobs/sweep.py s3://FILL_IN_BUCKET/scans --recipe small-cnn --gpu
    --parallel 8 --out s3://FILL_IN_BUCKET/sweep
  # As jobs/runtime-env.yaml, except that the image already holds jobs/.
  runtimeEnvYAML: |
    env_vars:
      PYTHONUNBUFFERED: "1"
      RAY_TRAIN_HEALTH_CHECK_INTERVAL_S: "0.5"
  backoffLimit: 2  # Each retry gets a new cluster, and goes on from what --out holds.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600  # Time to read the logs.
  rayClusterSpec:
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
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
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
                resources:  # Leaves room for the system on a node of 8 CPUs and 32 GiB.
                  requests: {cpu: "7", memory: 26Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "7", memory: 26Gi, nvidia.com/gpu: 1}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      nodeSelector:
        eks.amazonaws.com/capacityType: ON_DEMAND
      securityContext: *non-root
      containers:
        - name: submitter
          image: *image
          securityContext: *unprivileged
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
