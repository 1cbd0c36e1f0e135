"""From the index to a published version: splits, shards and the manifest."""
