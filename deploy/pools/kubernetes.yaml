# Job variables for a `kubernetes` pool made with kubernetes-gpu-template.json. The service account
# gives access to the bucket (IRSA or Workload Identity), so no key is needed.
image: REGISTRY/shardline:gpu
namespace: shardline
service_account_name: shardline
finished_job_ttl: 3600
pod_watch_timeout_seconds: 900
gpus: 2
