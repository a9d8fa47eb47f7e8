"""The HTTP service. `app.create_app` makes it from an open index, and `running.serve` runs it."""
