"""The HTTP API and the web console, which `ackline serve` runs."""
