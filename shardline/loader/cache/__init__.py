"""What is kept between epochs: decoded examples, and shards from a bucket."""
