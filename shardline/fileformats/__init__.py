"""The bytes of records and of the files beside them, without TensorFlow."""
