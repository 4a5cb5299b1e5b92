# Read by local.sh, not by `ray up`.
cluster_name: ad-ray-local
max_workers: 2
idle_timeout_minutes: 0.25

provider:
  type: external
  module: ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider
  head_node_id: fffffffffffffffffffffffffffffffffffffffffffffffffff00000
  use_node_id_as_ip: true
  disable_node_updaters: true
  disable_launch_config_check: true
  launch_multiple: true

head_node_type: ray.head.default  # The provider insists on this name.
available_node_types:
  ray.head.default:
    max_workers: 0
    resources: {CPU: 0}
    node_config: {}
  worker:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 1, object_store_memory: 268435456}
    node_config: {}

# Ray's schema requires these; no node runs them.
auth: {}
docker: {}
file_mounts: {}
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands: []
worker_start_ray_commands: []
cluster_synced_files: []
