"""What spares reading or decoding again: decoded examples, previews, and shards from a bucket."""
