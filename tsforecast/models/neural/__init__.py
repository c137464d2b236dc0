"""Networks, which train under a Lightning Trainer."""
