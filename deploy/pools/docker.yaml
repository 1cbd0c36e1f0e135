# Job variables for a `docker` pool. The worker fills in the Secret blocks when it starts a run.
image: shardline:cpu
image_pull_policy: IfNotPresent
auto_remove: true
env:
  AWS_ACCESS_KEY_ID: "{{ prefect.blocks.secret.aws-access-key-id }}"
  AWS_SECRET_ACCESS_KEY: "{{ prefect.blocks.secret.aws-secret-access-key }}"
