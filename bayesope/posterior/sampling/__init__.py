"""NUTS, its settings and diagnostics, and the draws that every model hands on."""
