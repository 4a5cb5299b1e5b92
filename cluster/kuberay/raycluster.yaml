# A standing cluster for `ray job submit`.
# ../README.md lists the Secrets and what to fill in.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ad-ray
spec:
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
