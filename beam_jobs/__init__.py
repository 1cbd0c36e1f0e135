"""Making datasets: sources, and the Beam jobs that index, write and verify them."""
