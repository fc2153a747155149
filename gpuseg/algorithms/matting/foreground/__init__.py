"""Foreground estimation: both layers' colours, for an alpha that is given."""
