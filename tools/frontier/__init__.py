"""Error against time per frame, for streamrk and its peers."""
