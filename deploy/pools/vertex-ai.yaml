# Job variables for a `vertex-ai` pool. Use it with examples/dataflow.toml to build on Dataflow.
image: REGISTRY/shardline:gpu
region: europe-west4
machine_type: g2-standard-8
accelerator_type: NVIDIA_L4
accelerator_count: 1
maximum_run_time_hours: 12
service_account_name: shardline@PROJECT.iam.gserviceaccount.com
