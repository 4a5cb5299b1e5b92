# From the repository's root:
#   ray job submit --runtime-env jobs/runtime-env.yaml -- python sweep.py ...
# Every node needs ad_ray installed. Ray shows a job's environment to anyone who can list jobs,
# so credentials belong to the nodes, and never here.
working_dir: jobs
excludes: [benchmarks]
env_vars:
  PYTHONUNBUFFERED: "1"
  RAY_TRAIN_HEALTH_CHECK_INTERVAL_S: "0.5"
