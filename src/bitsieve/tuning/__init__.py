"""Finding the cheapest plan that keeps quality, and showing why."""
