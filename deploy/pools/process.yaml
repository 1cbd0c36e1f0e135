# Job variables for a `process` pool. Runs inherit the worker's environment, credentials included.
stream_output: true
