"""Speed, memory and the soak test. None of this runs in CI."""
