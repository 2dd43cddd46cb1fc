"""The whole service on a developer's machine: `ackline dev` and the demo."""
