# Fill in every FILL_IN (README.md says with what), then: ray up cluster/aws.yaml
cluster_name: ad-ray
max_workers: 8
idle_timeout_minutes: 5
# `ray up` copies your token to the head, and the head copies it to each worker.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # Stopped nodes keep their disks, and the bill for them.

auth:
  ssh_user: ubuntu

docker:
  image: FILL_IN_REGISTRY/ad-ray:0.3.0
  container_name: ad-ray
  disable_automatic_runtime_detection: true
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-west-2
  worker_run_options:
    - --gpus all

initialization_commands:
  # For ECR; remove it if the image is public.
  - aws ecr get-login-password --region us-west-2
    | docker login --username AWS --password-stdin FILL_IN_REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs drivers, and must outlive every worker.
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: FILL_IN_AMI
      IamInstanceProfile: {Name: FILL_IN_HEAD_PROFILE}
      # Without a group of your own, Ray makes one that opens SSH to the world.
      SecurityGroupIds: [FILL_IN_SECURITY_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu-spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: FILL_IN_AMI
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {SpotInstanceType: one-time, InstanceInterruptionBehavior: terminate}
      # Ray gives workers no role by default, so they could not reach S3.
      IamInstanceProfile: {Name: FILL_IN_WORKER_PROFILE}
      SecurityGroupIds: [FILL_IN_SECURITY_GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

# The image holds everything. Left out, these would take Ray's defaults, which install a nightly.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# `ray stop` acts inside the container, and lets `ray up` restart a running cluster.
head_start_ray_commands:
  - ray stop
  - RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --num-cpus=0
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
