"""The public `Index`: validation, writes, upkeep and migration."""
