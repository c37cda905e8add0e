"""Where journals and their snapshots are kept."""
