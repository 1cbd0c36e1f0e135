"""Running on the machine at hand: its devices, their precision, and faster kernels."""
