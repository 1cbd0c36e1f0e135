"""Which models exist and which is current: runs, candidates, the gate and sweeps."""
