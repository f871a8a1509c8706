"""Integrations with other frameworks. Each needs its extra, and the rest of the package imports none."""
