"""A study's files on disk: shards, zarr stores, and the versions that contain the stores."""
