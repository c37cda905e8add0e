"""JavaScript, on QuickJS."""
