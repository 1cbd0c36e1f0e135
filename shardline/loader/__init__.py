"""Reading datasets with tf.data."""
