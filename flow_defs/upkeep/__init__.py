"""Work that changes no row: compacting, vacuuming, and dropping what is no longer needed."""
