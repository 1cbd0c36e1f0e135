"""Networks, training, evaluation, prediction and export."""
