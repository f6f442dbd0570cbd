"""What has been loaded, and who is loading."""
