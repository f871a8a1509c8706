"""Workflows among jobs. `replay` runs beside the handler, and `journal` beside the store."""
