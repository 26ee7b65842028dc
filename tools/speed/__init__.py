"""The speed benchmark. Each part is a module with a function `tables(toy)`."""

PARTS = (
    "tapes",
    "kernels",
    "interfaces",
    "streams",
    "cores",
    "latency",
    "commands",
    "server",
    "training",
    "processors",
    "precision",
    "endurance",
    "rows",
)
